// Two callers that make the kernel work in the ratio 3 to 1, turn by turn.
//
// kernel_work KIND TURNS. It prints its time in nanoseconds.
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define KEEP __attribute__((noinline, noclone, no_icf))
#define MUST(ok) ((ok) ? (void)0 : (perror(#ok), exit(1)))

enum { PAGE = 4096, PAGES = 256 };
static char *memory;
static long touched;
static int there[2], back[2];

static void fault(void) {
    if (touched % PAGES == 0) MUST(!madvise(memory, PAGES * PAGE, MADV_DONTNEED));
    memory[touched++ % PAGES * PAGE] = 1;
}

static void call(void) { MUST(syscall(SYS_getppid) > 0); }

static void exchange(void) {
    char byte = 0;
    MUST(write(there[1], &byte, 1) == 1 && read(back[0], &byte, 1) == 1);
}

static void *echo(void *unused) {
    for (char byte; read(there[0], &byte, 1) == 1;) MUST(write(back[1], &byte, 1) == 1);
    return unused;
}

static void (*volatile work)(void);
static volatile long done;
static KEEP void often(void) { work(), work(), work(), done++; }
static KEEP void seldom(void) { work(), done++; }

static long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

int main(int count, char **words) {
    pthread_t other;
    MUST(count == 3 && !pipe(there) && !pipe(back));
    memory = mmap(NULL, PAGES * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    work = !strcmp(words[1], "faults") ? fault : !strcmp(words[1], "calls") ? call : exchange;
    if (work == exchange) MUST(!pthread_create(&other, NULL, echo, NULL));
    // The first turns meet cold code.
    long turns = atol(words[2]), start = 0;
    for (long turn = 0; turn < turns; turn++) {
        if (turn == turns / 10) start = now();
        often();
        seldom();
    }
    printf("%ld\n", now() - start);
}
