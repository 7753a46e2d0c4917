/* Frames that unwinders get wrong. Each case_* function reaches spin() its own way.
 *
 * Usage: awkward [MILLISECONDS]. Each case repeats for that long, or else runs once, briefly.
 */
#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define FRAME __attribute__((noipa))
/* After a call, this keeps it from becoming a jump. */
#define STAY() __asm__ volatile("" ::: "memory")

typedef void callback(void);
void base_in_memory(callback *);
void base_in_scratch_register(callback *);
void return_address_in_register(callback *);
void on_another_stack(callback *, void *top);
void no_table(callback *);

static long rounds = 2;
static int depth = 5;
static char other_stack[1 << 16] __attribute__((aligned(64)));

FRAME void spin(void) {
    for (long i = 0; i < rounds; i++)
        STAY();
}

FRAME void case_base_in_memory(void) { base_in_memory(spin); STAY(); }
FRAME void case_base_in_scratch_register(void) { base_in_scratch_register(spin); STAY(); }
FRAME void case_return_address_in_register(void) { return_address_in_register(spin); STAY(); }
FRAME void case_another_stack(void) { on_another_stack(spin, other_stack + sizeof other_stack); STAY(); }
FRAME void case_no_table(void) { no_table(spin); STAY(); }

FRAME void case_large_frame(void) {
    char buffer[200000];
    __asm__ volatile("" : : "r"(buffer) : "memory");
    spin();
    STAY();
}

FRAME void case_variable_frame(void) {
    char buffer[depth * 100];
    __asm__ volatile("" : : "r"(buffer) : "memory");
    spin();
    STAY();
}

FRAME void recurse(int left) {
    if (left > 1)
        recurse(left - 1);
    else
        spin();
    STAY();
}

FRAME void case_deep(void) { recurse(depth); STAY(); }

FRAME void handler(int signal) {
    if (signal == SIGUSR2)
        raise(SIGUSR1);
    else
        spin();
    STAY();
}

FRAME void case_signal(void) { raise(SIGUSR1); STAY(); }
FRAME void case_nested_signal_on_own_stack(void) { raise(SIGUSR2); STAY(); }

FRAME int compare(const void *a, const void *b) {
    spin();
    return *(const int *)a - *(const int *)b;
}

FRAME void case_callback(void) {
    int numbers[] = {3, 1, 2, 5, 4};
    qsort(numbers, 5, sizeof *numbers, compare);
    STAY();
}

FRAME void case_vdso(void) {
    struct timespec now;
    for (long i = 0; i <= rounds / 1000; i++)
        clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
}

FRAME void case_plt(void) {
    const char *volatile text = "x";
    for (long i = 0; i <= rounds / 100; i++)
        __asm__ volatile("" : : "r"(strlen(text)));
}

FRAME void case_generated_code(void) {
    /* push rbp; mov rbp, rsp; push rbx; push rax; call rdi; pop rax; pop rbx; pop rbp; ret */
    static const unsigned char code[] = {0x55, 0x48, 0x89, 0xe5, 0x53, 0x50, 0xff, 0xd7, 0x58, 0x5b, 0x5d, 0xc3};
    static void (*generated)(callback *);
    if (!generated) {
        void *page = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        generated = memcpy(page, code, sizeof code);
    }
    generated(spin);
    STAY();
}

FRAME void case_vfork(void) {
    if (vfork() == 0) {
        spin();
        _exit(0);
    }
    wait(0);
    STAY();
}

FRAME void *case_thread(void *unused) {
    for (int i = 0; i < 10; i++)
        spin();
    return unused;
}

FRAME void start_thread_and_wait(void) {
    pthread_t thread;
    pthread_create(&thread, 0, case_thread, 0);
    pthread_join(thread, 0);
}

static long milliseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

int main(int argc, char **argv) {
    static callback *const cases[] = {
        case_base_in_memory, case_base_in_scratch_register, case_return_address_in_register,
        case_another_stack, case_no_table, case_large_frame, case_variable_frame, case_deep,
        case_signal, case_nested_signal_on_own_stack, case_callback, case_vdso, case_plt,
        case_generated_code, case_vfork, start_thread_and_wait,
    };
    long each = argc > 1 ? atol(argv[1]) : 0;
    if (each) {
        rounds = 1000000;
        depth = 900;
    }
    sigaltstack(&(stack_t){.ss_sp = other_stack, .ss_size = sizeof other_stack}, 0);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handler}, 0);
    sigaction(SIGUSR2, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_ONSTACK}, 0);
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        long end = each ? milliseconds() + each : 0;
        do
            cases[i]();
        while (each && milliseconds() < end);
    }
    return 0;
}
