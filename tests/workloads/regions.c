// Regions whose instructions are known, marked in each way that there is. EXTRA makes `small` longer.
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

#include "vmprof.h"

#ifndef EXTRA
#define EXTRA 0
#endif

// Two instructions a round.
static inline __attribute__((always_inline)) void spin(long instructions) {
    long rounds = instructions / 2;
    __asm__ volatile("1: dec %0; jnz 1b" : "+r"(rounds));
}

static void *run_beside_another(void *name) {
    vmprof_begin_in(VMPROF_THREAD, name);
    spin(name == (void *)"left" ? 30000000 : 20000000);
    vmprof_end_in(VMPROF_THREAD, name, 1);
    return NULL;
}

#define WRITE(marks, line) (void)!write(marks, line, sizeof line - 1)

int main(void) {
    int marks = open("/dev/vmprof-mark", O_WRONLY);
    // The loader binds a function at its first call.
    WRITE(marks, "\n");
    WRITE(marks, "begin written\n");
    spin(10000);
    WRITE(marks, "end written\n");

    vmprof_begin("small");
    spin(10000 + EXTRA);
    vmprof_end("small", 1);

    // It lasts through many of the kernel's ticks.
    vmprof_begin_in(VMPROF_PROCESS, "outer");
    for (int turn = 0; turn < 20; turn++) {
        vmprof_begin_in(VMPROF_PROCESS, "inner");
        spin(1000000);
        vmprof_skip_begin();
        spin(500000);
        vmprof_skip_end();
        vmprof_end_in(VMPROF_PROCESS, "inner", 100);
        spin(500000);
    }
    vmprof_end_in(VMPROF_PROCESS, "outer", 1);

    pthread_t left, right;
    vmprof_begin_in(VMPROF_PROCESS, "both");
    pthread_create(&left, NULL, run_beside_another, "left");
    pthread_create(&right, NULL, run_beside_another, "right");
    pthread_join(left, NULL);
    pthread_join(right, NULL);
    vmprof_end_in(VMPROF_PROCESS, "both", 1);
    return 0;
}
