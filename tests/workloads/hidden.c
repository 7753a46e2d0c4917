// Two regions. One argument makes `walk` miss the caches, and another makes the kernel's part of
// `fill` larger. Neither changes the number of instructions in user mode.
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "vmprof.h"

enum { N = 1024 };
static volatile int cells[N * N];
static char buffer[1 << 16];

__attribute__((noipa)) void walk(long outer_step, long inner_step) {
    for (long i = 0; i < N; i++)
        for (long j = 0; j < N; j++) cells[i * outer_step + j * inner_step]++;
}

__attribute__((noipa)) void fill(int zeros, long bytes) {
    for (int turn = 0; turn < 400; turn++)
        if (read(zeros, buffer, bytes) != bytes) abort();
}

int main(int argc, char **argv) {
    const char *change = argc > 1 ? argv[1] : "";
    long outer_step = strcmp(change, "columns") ? N : 1;
    long bytes = strcmp(change, "kernel") ? sizeof buffer / 2 : sizeof buffer;
    int zeros = open("/dev/zero", O_RDONLY);
    walk(N, 1);
    fill(zeros, sizeof buffer);

    vmprof_begin("walk");
    walk(outer_step, N / outer_step);
    vmprof_end("walk", 1);
    fill(zeros, sizeof buffer);
    vmprof_begin("fill");
    for (int turn = 0; turn < 5; turn++) fill(zeros, bytes);
    vmprof_end("fill", 5);
    return 0;
}
