/* Process 1 of the guests that the walker's tests step through and sample.
 *
 * Tests stop it at the mark_* functions. Every system call is made beneath a named function.
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/bpf.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define FRAME __attribute__((noipa))
#define STAY() __asm__ volatile("" ::: "memory")

static int ping[2], pong[2], filtered[2], in_module = -1;
static char *page;

/* Long enough, when stepped, for a timer interrupt to fall due in it. */
FRAME void mark_steps_begin(void) { for (volatile int turn = 0; turn < 100; turn++) {} }
FRAME void mark_steps_end(void) { STAY(); }
FRAME void on_signal(int signal) { getppid(); STAY(); }

FRAME void echo(void) {
    char byte;
    prctl(PR_SET_NAME, "echo");
    while (read(ping[0], &byte, 1) == 1)
        write(pong[1], &byte, 1);
    abort();
}

/* A context switch each way, a page fault, a signal, a BPF program and a module. */
FRAME void exercise(void) {
    char byte = 0;
    struct stat status;
    write(ping[1], &byte, 1);
    read(pong[0], &byte, 1);
    *(volatile char *)page;
    raise(SIGUSR1);
    write(filtered[0], &byte, 1);
    fstat(in_module, &status);
    STAY();
}

FRAME void nest(int depth) {
    if (depth)
        nest(depth - 1);
    else
        exercise();
    STAY();
}

FRAME void spawn(void) {
    if (fork() == 0)
        execl("/init", "init", "child", NULL);
    wait(0);
    STAY();
}

/* A socket filter that calls a helper and drops the packet. */
static void attach_bpf(void) {
    struct bpf_insn code[] = {
        {.code = BPF_JMP | BPF_CALL, .imm = BPF_FUNC_get_prandom_u32},
        {.code = BPF_ALU64 | BPF_MOV | BPF_K, .dst_reg = BPF_REG_0},
        {.code = BPF_JMP | BPF_EXIT},
    };
    union bpf_attr load = {
        .prog_type = BPF_PROG_TYPE_SOCKET_FILTER, .insn_cnt = 3, .insns = (long)code,
        .license = (long)"MIT", .prog_name = "drop_all",
    };
    int program = syscall(SYS_bpf, BPF_PROG_LOAD, &load, sizeof load);
    socketpair(AF_UNIX, SOCK_DGRAM, 0, filtered);
    setsockopt(filtered[1], SOL_SOCKET, SO_ATTACH_BPF, &program, sizeof program);
}

static void open_in_overlay(void) {
    char path[32];
    for (int number = 0, file; sprintf(path, "/modules/%d", number), (file = open(path, O_RDONLY)) >= 0; number++)
        syscall(SYS_finit_module, file, "", 0);
    mkdir("/overlay", 0755);
    mount("overlay", "/overlay", "overlay", 0, "lowerdir=/modules:/dev");
    in_module = open("/overlay/0", O_RDONLY);
}

static void set_real_time(pid_t task, int priority) {
    sched_setscheduler(task, priority ? SCHED_FIFO : SCHED_OTHER, &(struct sched_param){priority});
}

int main(int argc, char **argv) {
    if (getpid() != 1)
        return 0;
    pipe(ping);
    pipe(pong);
    pid_t echoer = fork();
    if (echoer == 0)
        echo();
    signal(SIGUSR1, on_signal);
    attach_bpf();
    open_in_overlay();
    page = mmap(0, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (int round = 0;; round++) {
        madvise(page, 4096, MADV_DONTNEED);
        /* The round that is stepped through must not lose the CPU to a kernel thread. */
        if (round % 20 == 5) {
            set_real_time(echoer, 1);
            set_real_time(0, 1);
            mark_steps_begin();
        }
        nest(16);
        mark_steps_end();
        if (round % 20 == 5) {
            set_real_time(echoer, 0);
            set_real_time(0, 0);
        }
        if (round % 20 == 19)
            spawn();
    }
}
