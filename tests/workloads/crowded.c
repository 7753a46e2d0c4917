// A region with no work in the kernel, beside threads that wake so often that interrupts nest and
// its skips are preempted.
#include <pthread.h>
#include <sys/prctl.h>
#include <time.h>

#include "vmprof.h"

static void *nap(void *shortest_ns) {
    prctl(PR_SET_TIMERSLACK, 1);
    for (long turn = 0;; turn++)
        nanosleep(&(struct timespec){0, (long)shortest_ns + turn * 7919 % 20000}, NULL);
    return NULL;
}

int main(void) {
    pthread_t thread;
    for (long shortest_ns = 30000; shortest_ns < 60000; shortest_ns += 10000)
        pthread_create(&thread, NULL, nap, (void *)shortest_ns);
    vmprof_begin_in(VMPROF_THREAD, "crowded");
    for (int turn = 0; turn < 5000; turn++) {
        long rounds = 500;
        __asm__ volatile("1: dec %0; jnz 1b" : "+r"(rounds));
        vmprof_skip_begin();
        vmprof_skip_end();
    }
    vmprof_end_in(VMPROF_THREAD, "crowded", 1);
    return 0;
}
