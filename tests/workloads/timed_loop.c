// A fixed loop under a shallow stack, which prints how many seconds it took.
#include <stdio.h>
#include <time.h>

static double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

__attribute__((noipa)) void spin(void) {
    for (volatile long round = 0; round < 100000000; round++) {
    }
}

int main(void) {
    double start = seconds();
    spin();
    printf("%.9f\n", seconds() - start);
    return 0;
}
