// Spends its time in three modules: itself, the C library and the maths library.
// The argument is the number of rounds, each of some thirty million instructions.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#define COUNT 20000

static int numbers[COUNT];
static volatile double sink;

static int compare(const void *one, const void *other) {
    return *(const int *)one - *(const int *)other;
}

int main(int argc, char **argv) {
    char text[32];
    for (int round = argc == 2 ? atoi(argv[1]) : 0; round > 0; round--) {
        for (int at = 0; at < COUNT; at++) numbers[at] = rand();
        qsort(numbers, COUNT, sizeof *numbers, compare);
        for (int at = 0; at < COUNT / 2; at++) sink = snprintf(text, sizeof text, "%d", numbers[at]);
        for (int at = 0; at < COUNT; at++) sink = fmod(numbers[at], 7);
        for (volatile int step = 0; step < 1500000; step++) {
        }
    }
    return 0;
}
