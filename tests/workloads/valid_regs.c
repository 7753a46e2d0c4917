// Prints kvm_valid_regs of each vCPU of the process that is named.
#include <linux/kvm.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(int argc, char **argv) {
    if (argc != 2) return 2;
    int process = syscall(SYS_pidfd_open, atoi(argv[1]), 0);
    for (int number = 0; number < 256; number++) {
        char path[64], target[64] = {0};
        snprintf(path, sizeof path, "/proc/%s/fd/%d", argv[1], number);
        if (readlink(path, target, sizeof target - 1) < 0 || !strstr(target, "kvm-vcpu:")) continue;
        int vcpu = syscall(SYS_pidfd_getfd, process, number, 0);
        struct kvm_run *run = mmap(0, sizeof *run, PROT_READ, MAP_SHARED, vcpu, 0);
        if (run == MAP_FAILED) return 1;
        printf("%llu ", run->kvm_valid_regs);
    }
    return puts("") < 0;
}
