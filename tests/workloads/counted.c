// Work for counters to count.
//
//   counted spin MILLIONS   a fixed number of steps, nine tenths of them in hot()
//   counted split SECONDS   user and kernel mode in turn; prints the user share that it timed
//   counted read            prints whether RDPMC is offered, and a count taken with read()

#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/perf_event.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define STEPS(count) \
    for (long step = 0; step < (count); step++) __asm__ volatile("")

__attribute__((noipa)) static void hot(long steps) { STEPS(steps); }
__attribute__((noipa)) static void cold(long steps) { STEPS(steps); }

static double cpu_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

static int split(double seconds) {
    static char buffer[8 << 20];
    int zero = open("/dev/zero", O_RDONLY);
    // Starting a process is the kernel's work.
    double user = 0, kernel = cpu_seconds();
    while (user + kernel < seconds) {
        // Whichever mode is behind a split of 70:30 goes next.
        int in_user_mode = user * 3 <= kernel * 7;
        double start = cpu_seconds();
        if (in_user_mode)
            hot(10000000);
        else if (read(zero, buffer, sizeof buffer) < 0)
            return 1;
        *(in_user_mode ? &user : &kernel) += cpu_seconds() - start;
    }
    printf("user-share %f\n", user / (user + kernel));
    return 0;
}

static int read_counter(void) {
    struct perf_event_attr cycles = {.size = sizeof cycles};
    int event = syscall(SYS_perf_event_open, &cycles, 0, -1, -1, 0);
    struct perf_event_mmap_page *page = mmap(NULL, 4096, PROT_READ, MAP_SHARED, event, 0);
    unsigned long count;
    hot(1000000);
    if (page == MAP_FAILED || read(event, &count, sizeof count) < 0)
        return 1;
    printf("user-rdpmc %d\nread-count %lu\n", (int)page->cap_user_rdpmc, count);
    return 0;
}

int main(int argc, char **argv) {
    if (argc == 3 && !strcmp(argv[1], "spin")) {
        for (int round = 0; round < 10; round++) {
            hot(atol(argv[2]) * 90000);
            cold(atol(argv[2]) * 10000);
        }
        return 0;
    }
    if (argc == 3 && !strcmp(argv[1], "split"))
        return split(atof(argv[2]));
    return argc == 2 && !strcmp(argv[1], "read") ? read_counter() : 2;
}
