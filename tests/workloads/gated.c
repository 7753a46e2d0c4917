// Does work that depends on random bytes and the clock, then a fixed amount in each mode.
// EXTRA and BUFFER let a build be slower by a known amount in user code or in the kernel alone.
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#ifndef EXTRA
#define EXTRA 0
#endif
#ifndef TURNS
#define TURNS 10
#endif
#ifndef BUFFER
#define BUFFER 65536
#endif

#define FUNCTION __attribute__((noipa))
#define SPIN(rounds) for (volatile long round = 0; round < (rounds); round++)

static char buffer[65536];

FUNCTION void by_chance(void) {
    unsigned char chance[2];
    struct timespec now;
    if (read(open("/dev/urandom", O_RDONLY), chance, 2) != 2) abort();
    clock_gettime(CLOCK_REALTIME, &now);
    printf("%d %d %ld.%09ld %p\n", chance[0], chance[1], now.tv_sec, now.tv_nsec, (void *)&now);
    SPIN(chance[0] * 100 + now.tv_nsec % 10000);
}

FUNCTION void steady(void) { SPIN(8500000); }
FUNCTION void culprit(void) { SPIN(1000000 + EXTRA); }

FUNCTION void reads(int fd) {
    for (long left = 16 << 20; left > 0; left -= BUFFER) {
        if (read(fd, buffer, BUFFER) != BUFFER) abort();
    }
}

int main(void) {
    by_chance();
    int zeros = open("/dev/zero", O_RDONLY);
    for (int turn = 0; turn < TURNS; turn++) {
        steady();
        culprit();
        reads(zeros);
    }
    return 0;
}
