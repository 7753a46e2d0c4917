// Writes random values to every MSR of both vendors' PMUs, on CPUs 0 and 1.

#define _GNU_SOURCE
#include <fcntl.h>
#include <sched.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static const struct { uint32_t first, count; } ranges[] = {
    {0, 6}, {0xc1, 4}, {0x186, 4}, {0x309, 3}, {0x38d, 4},
    {0x40000000, 3}, {0xc0010000, 8}, {0xc0010200, 12},
};

// Uniform values would hardly ever start a counter, or bring one near its overflow.
static uint64_t random_value(void) {
    uint64_t bits = (uint64_t)mrand48() << 32 | (uint32_t)mrand48();
    switch (lrand48() % 6) {
    case 0: return bits;
    case 1: return bits >> lrand48() % 64;
    case 2: return -(bits % 100000) & 0xffffffffffff;
    case 3: return 0x500076 | (bits & 0x30000);
    case 4: return 0x50003c | (bits & 0x30000);
    default: return bits & 0x700000bbb;
    }
}

int main(void) {
    int cpus[] = {open("/dev/cpu/0/msr", O_RDWR), open("/dev/cpu/1/msr", O_RDWR)};
    int accepted = 0, refused = 0;
    srand48(1);
    for (int round = 0; round < 40; round++) {
        // From the other CPU, each access would wait for an interrupt to be answered.
        cpu_set_t here;
        CPU_ZERO(&here);
        CPU_SET(round % 2, &here);
        if (sched_setaffinity(0, sizeof here, &here))
            return 1;
        for (size_t range = 0; range < sizeof ranges / sizeof *ranges; range++)
            for (uint32_t index = 0; index < ranges[range].count; index++) {
                off_t msr = ranges[range].first + index;
                uint64_t value = random_value();
                int cpu = cpus[round % 2];
                int works = pwrite(cpu, &value, 8, msr) == 8;
                works &= pread(cpu, &value, 8, msr) == 8;
                works ? accepted++ : refused++;
            }
    }
    printf("noise-accepted %d\nnoise-refused %d\n", accepted, refused);
}
