// Two threads, each on its own CPU, do all their work under one ticket lock.
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#define FUNCTION __attribute__((noipa))

static atomic_long tickets, served, spins, ready;

FUNCTION void wait_for_lock(void) {
    for (long ticket = tickets++; served != ticket;) spins++;
}

FUNCTION void hold_lock(void) {
    for (volatile long round = 0; round < 500000; round++) {
    }
    served++;
}

FUNCTION void *take_turns(void *cpu) {
    cpu_set_t only;
    CPU_ZERO(&only);
    CPU_SET((long)cpu, &only);
    if (sched_setaffinity(0, sizeof only, &only)) abort();
    for (ready++; ready < 2;) sched_yield();
    for (int turn = 0; turn < 12; turn++) {
        wait_for_lock();
        hold_lock();
    }
    return NULL;
}

int main(void) {
    pthread_t other;
    if (pthread_create(&other, NULL, take_turns, (void *)1)) abort();
    take_turns(0);
    if (pthread_join(other, NULL)) abort();
    printf("%ld spins\n", spins);
    return 0;
}
