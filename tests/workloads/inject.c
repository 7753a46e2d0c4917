/* `inject PID NUMBER [PATH]` has that process make a system call in place of its next, as one that
 * had been taken over might. The first argument is PATH or else 2, and the second is 0 or else 1.
 * Prints the result, unless the process ends first. */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/user.h>
#include <sys/wait.h>

static pid_t pid;
static struct user_regs_struct registers;

static void run_to_next_stop(void)
{
    int status, signal = 0;
    do {
        ptrace(PTRACE_SYSCALL, pid, 0, signal);
        if (waitpid(pid, &status, __WALL) < 0 || !WIFSTOPPED(status))
            exit(0);
        signal = status >> 16 ? 0 : WSTOPSIG(status);
    } while (signal != (SIGTRAP | 0x80));
    ptrace(PTRACE_GETREGS, pid, 0, &registers);
}

int main(int argc, char **argv)
{
    pid = atoi(argv[1]);
    if (ptrace(PTRACE_SEIZE, pid, 0, PTRACE_O_TRACESYSGOOD) || ptrace(PTRACE_INTERRUPT, pid, 0, 0)) {
        perror("ptrace");
        return 1;
    }
    waitpid(pid, NULL, __WALL);
    run_to_next_stop();
    struct user_regs_struct own = registers;
    registers.orig_rax = atoi(argv[2]);
    registers.rdi = argc > 3 ? registers.rsp - 1024 : 2;
    registers.rsi = argc > 3 ? 0 : 1;
    registers.rdx = 0;
    for (size_t at = 0; argc > 3 && at <= strlen(argv[3]); at++)
        ptrace(PTRACE_POKEDATA, pid, registers.rdi + at, (long)argv[3][at]);
    ptrace(PTRACE_SETREGS, pid, 0, &registers);
    run_to_next_stop();
    printf("%lld\n", (long long)registers.rax);
    /* Back to its own call, which is two bytes long. */
    own.rip -= 2;
    own.rax = own.orig_rax;
    ptrace(PTRACE_SETREGS, pid, 0, &own);
    return ptrace(PTRACE_DETACH, pid, 0, 0) != 0;
}
