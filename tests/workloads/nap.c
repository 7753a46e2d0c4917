// Works for a quarter of the time and sleeps for the rest.
#include <time.h>

static long now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

__attribute__((noipa)) void works(long ns) {
    for (long end = now_ns() + ns; now_ns() < end;) {
        for (volatile int round = 0; round < 10000; round++) {
        }
    }
}

__attribute__((noipa)) void rests(long ns) {
    struct timespec length = {0, ns};
    while (nanosleep(&length, &length) != 0) {
    }
}

int main(void) {
    for (int round = 0; round < 12; round++) {
        works(20000000);
        rests(60000000);
    }
    return 0;
}
