// Three callers share one leaf 50:30:20, and then two callers each make their own system call.
#include <fcntl.h>
#include <stdlib.h>
#include <sys/random.h>
#include <time.h>
#include <unistd.h>

#define FUNCTION __attribute__((noipa))
// Work after a call keeps it from becoming a jump.
#define KEEP_FRAME() __asm__ volatile("")

static char buffer[1 << 15];

FUNCTION void leaf(long rounds) {
    for (volatile long round = 0; round < rounds; round++) {
    }
}

FUNCTION void half(void) { leaf(50000); KEEP_FRAME(); }
FUNCTION void three_tenths(void) { leaf(30000); KEEP_FRAME(); }
FUNCTION void fifth(void) { leaf(20000); KEEP_FRAME(); }

static inline __attribute__((always_inline)) void read_all(int fd) {
    if (read(fd, buffer, sizeof buffer) != sizeof buffer) abort();
}

FUNCTION void calls_read(int fd) {
    for (int call = 0; call < 8; call++) read_all(fd);
}

FUNCTION void calls_getrandom(void) {
    if (getrandom(buffer, sizeof buffer, 0) < 0) abort();
}

// Counts no more than a millisecond between two calls. A longer gap means that the host ran something
// else, so a loaded host still gives enough samples.
FUNCTION double seconds(void) {
    static double counted, last;
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    double now = time.tv_sec + time.tv_nsec / 1e9;
    counted += now - last < 1e-3 ? now - last : 1e-3;
    last = now;
    return counted;
}

FUNCTION void reads_clock(void) {
    struct timespec now;
    for (int call = 0; call < 200; call++) clock_gettime(CLOCK_MONOTONIC, &now);
}

// The arguments are the seconds to spend in user mode and in the kernel.
int main(int argc, char **argv) {
    if (argc != 3) return 2;
    double end = seconds() + atof(argv[1]);
    while (seconds() < end) {
        half();
        three_tenths();
        fifth();
        reads_clock();
    }
    int zeros = open("/dev/zero", O_RDONLY);
    end = seconds() + atof(argv[2]);
    while (seconds() < end) {
        calls_read(zeros);
        calls_getrandom();
    }
    return 0;
}
