/* Code that comes and goes. Each mode makes its calls for 50 ms under the thread name NAME.
 *
 *   changing_code library NAME PATH     calls work() in a library, and unloads it
 *   changing_code deleted NAME PATH     the same, but deletes the library first
 *   changing_code memfd   NAME PATH     the same, from a copy that has no path
 *   changing_code module  NAME ALGORITHM  hashes in the kernel module of that name, and unloads it
 *   changing_code bpf     NAME -        sends packets through a BPF program
 *
 * Further triples may follow, and run in the same process.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <err.h>
#include <fcntl.h>
#include <linux/bpf.h>
#include <linux/if_alg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define FRAME __attribute__((noipa))

static int target;
static char block[1 << 16];

static long check(long result, const char *what) {
    if (result < 0)
        err(1, "%s", what);
    return result;
}

static double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

FRAME void repeat(const char *name, void (*work)(void)) {
    prctl(PR_SET_NAME, name);
    // The first sample in new code waits for its table, however long that takes.
    for (int step = 0; step < 10; step++)
        for (double end = seconds() + 0.005; seconds() < end;)
            work();
    prctl(PR_SET_NAME, "between");
}

FRAME void send_block(void) { check(write(target, block, sizeof block), "write"); __asm__ volatile(""); }
FRAME void send_byte(void) { check(write(target, block, 1), "write"); __asm__ volatile(""); }

static void run_library(const char *name, const char *path, int delete) {
    void *library = dlopen(path, RTLD_NOW);
    if (!library)
        errx(1, "%s", dlerror());
    if (delete)
        check(unlink(path), path);
    printf("%s %p\n", name, dlsym(library, "work"));
    repeat(name, dlsym(library, "work"));
    dlclose(library);
}

static void run_memfd(const char *name, const char *path) {
    char copy[32];
    int memory = check(memfd_create("copy", 0), "memfd_create");
    check(sendfile(memory, open(path, O_RDONLY), 0, 1 << 20), path);
    sprintf(copy, "/proc/self/fd/%d", memory);
    run_library(name, copy, 0);
}

static void run_module(const char *name, const char *algorithm) {
    char command[100];
    struct sockaddr_alg address = {.salg_family = AF_ALG, .salg_type = "hash"};
    strcpy((char *)address.salg_name, algorithm);
    sprintf(command, "modprobe algif_hash && modprobe %s", algorithm);
    if (system(command))
        errx(1, "%s failed", command);
    int transform = check(socket(AF_ALG, SOCK_SEQPACKET, 0), "socket");
    check(bind(transform, (void *)&address, sizeof address), "bind");
    target = check(accept(transform, 0, 0), "accept");
    repeat(name, send_block);
    close(target);
    close(transform);
    check(syscall(SYS_delete_module, algorithm, 0), "delete_module");
}

static void run_bpf(const char *name) {
    /* Draws 2,000 random numbers, and drops the packet. */
    struct bpf_insn code[] = {
        {.code = BPF_ALU64 | BPF_MOV | BPF_K, .dst_reg = BPF_REG_6, .imm = 2000},
        {.code = BPF_JMP | BPF_CALL, .imm = BPF_FUNC_get_prandom_u32},
        {.code = BPF_ALU64 | BPF_SUB | BPF_K, .dst_reg = BPF_REG_6, .imm = 1},
        {.code = BPF_JMP | BPF_JNE | BPF_K, .dst_reg = BPF_REG_6, .off = -3},
        {.code = BPF_ALU64 | BPF_MOV | BPF_K, .dst_reg = BPF_REG_0},
        {.code = BPF_JMP | BPF_EXIT},
    };
    union bpf_attr load = {
        .prog_type = BPF_PROG_TYPE_SOCKET_FILTER, .insn_cnt = sizeof code / sizeof *code,
        .insns = (long)code, .license = (long)"MIT", .prog_name = "gamble",
    };
    int pair[2], program = check(syscall(SYS_bpf, BPF_PROG_LOAD, &load, sizeof load), "bpf");
    check(socketpair(AF_UNIX, SOCK_DGRAM, 0, pair), "socketpair");
    check(setsockopt(pair[1], SOL_SOCKET, SO_ATTACH_BPF, &program, sizeof program), "setsockopt");
    target = pair[0];
    repeat(name, send_byte);
}

int main(int argc, char **argv) {
    for (char **mode = argv + 1; mode + 3 <= argv + argc; mode += 3) {
        if (!strcmp(*mode, "memfd"))
            run_memfd(mode[1], mode[2]);
        else if (!strcmp(*mode, "module"))
            run_module(mode[1], mode[2]);
        else if (!strcmp(*mode, "bpf"))
            run_bpf(mode[1]);
        else
            run_library(mode[1], mode[2], !strcmp(*mode, "deleted"));
    }
    return 0;
}
