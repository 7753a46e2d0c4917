// Processes and threads that change their names, and do known work under each.
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

static volatile unsigned long sink;

static double cpu_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

__attribute__((noipa)) static void spin(double seconds) {
    for (double end = cpu_seconds() + seconds; cpu_seconds() < end;)
        for (int i = 0; i < 200000; i++) sink++;
}

#define PHASE(name) \
    __attribute__((noipa)) static void name(double seconds) { spin(seconds); sink++; }
PHASE(before_rename)
PHASE(after_rename)
PHASE(work)

static void *renamed(void *unused) {
    prctl(PR_SET_NAME, "first");
    before_rename(0.04);
    prctl(PR_SET_NAME, "second");
    after_rename(0.04);
    return unused;
}

static void *execute(void *argv) {
    execv(*(char **)argv, argv);
    abort();
}

static void in_thread(void *(*body)(void *), void *argument) {
    pthread_t thread;
    if (pthread_create(&thread, NULL, body, argument) || pthread_join(thread, NULL)) abort();
}

// Keeps the agent off the only CPU while making more events than the kernel will queue.
// Real-time throttling must be off, or a slow flood would give way after 0.95 s.
static void flood(void) {
    if (sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){50})) abort();
    for (int i = 0; i < 30000; i++) prctl(PR_SET_NAME, "flood");
    prctl(PR_SET_NAME, "after-flood");
    // Now the agent outranks this process, and so finds it alive however long it takes to catch up.
    if (sched_setscheduler(0, SCHED_OTHER, &(struct sched_param){0})) abort();
    usleep(300000);
}

// Generates a function that calls its argument, and names it in the perf map.
static void generated(const char *name) {
    // push %rbp; mov %rsp,%rbp; call *%rdi; pop %rbp; ret
    const unsigned char code[] = {0x55, 0x48, 0x89, 0xe5, 0xff, 0xd7, 0x5d, 0xc3};
    int access = PROT_READ | PROT_WRITE | PROT_EXEC;
    void *page = mmap(NULL, sizeof code, access, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(page, code, sizeof code);
    char path[64];
    snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
    FILE *map = fopen(path, "w");
    fprintf(map, "%lx %zx %s\n", (unsigned long)page, sizeof code, name);
    fflush(map);
    ((void (*)(void (*)(double), double))page)(work, 0.04);
}

int main(int argc, char **argv) {
    const char *mode = argc > 1 ? argv[1] : "";
    if (!strcmp(mode, "rename")) {
        in_thread(renamed, NULL);
    } else if (!strcmp(mode, "exec-in-thread")) {
        in_thread(execute, argv + 2);
    } else if (!strcmp(mode, "flood")) {
        flood();
    } else if (!strcmp(mode, "generate")) {
        generated(argv[2]);
    } else if (!strcmp(mode, "work")) {
        work(atof(argv[2]));
        return argc > 3 ? atoi(argv[3]) : 0;
    } else {
        return 2;
    }
    return 0;
}
