// Stands for a VMM's thread: it dies of restart_syscall, and it minds every signal.
//
// It says when it is ready. Then it sends itself real-time signals between naps until its input
// ends, and exits with 0 if each one arrived.
#define _GNU_SOURCE
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static volatile long received;

static void count(int number) {
    (void)number;
    received++;
}

int main(void) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_restart_syscall, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {sizeof rules / sizeof *rules, rules};
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter)) return 2;
    signal(SIGRTMIN, count);
    if (write(1, "\n", 1) != 1) return 2;

    long sent = 0;
    while (poll(&(struct pollfd){0, POLLIN, 0}, 1, 0) <= 0) {
        for (int burst = 0; burst < 100; burst++, sent++) raise(SIGRTMIN);
        if (nanosleep(&(struct timespec){0, 100000}, 0)) return 3;
    }
    return received != sent;
}
