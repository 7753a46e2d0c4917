/* Runs generated code, and describes it as JIT compilers do.
 *
 *   generated private|shared|memfd|file   names it `compiled_loop` in a perf map, in such a mapping
 *   generated fork                        the same, and runs it only in a child
 *   generated rename                      replaces a map that lacks the name by one that has it
 *   generated unnamed                     runs two copies in one mapping, and names neither
 *   generated jitdump                     runs `first`, moves it, and runs `second` in its place
 */
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define PAGE 4096

/* push rbp; mov rbp, rsp; 1: dec rdi; jnz 1b; pop rbp; ret */
static const uint8_t plain[] = {0x55, 0x48, 0x89, 0xe5, 0x48, 0xff, 0xcf, 0x75, 0xfb, 0x5d, 0xc3};

/* Only its unwind information tells where this one's frame is.
 * mov r8, rsp; sub rsp, 64; 1: dec rdi; jnz 1b; mov rsp, r8; ret */
static const uint8_t opaque[] = {0x49, 0x89, 0xe0, 0x48, 0x83, 0xec, 64,   0x48,
                                 0xff, 0xcf, 0x75, 0xfb, 0x4c, 0x89, 0xc4, 0xc3};
static const uint8_t eh_frame[] = {
    /* The CIE: the frame is at rsp + 8, with the return address below it. */
    20, 0, 0, 0, 0, 0, 0, 0, 1, 'z', 'R', 0, 1, 0x78, 16, 1, 0x1b, 0x0c, 7, 8, 0x90, 1, 0, 0,
    /* The FDE, for the 16 bytes before all this: after the first three, the frame is at r8 + 8. */
    16, 0, 0, 0, 28, 0, 0, 0, 0xd0, 0xff, 0xff, 0xff, 16, 0, 0, 0, 0, 0x43, 0x0d, 8,
    0, 0, 0, 0};

static __attribute__((noipa)) void run(const uint8_t *code) {
    ((void (*)(long))code)(15000000);
    __asm__ volatile("");
}

static __attribute__((noipa)) void run_moved(const uint8_t *code) {
    run(code);
    __asm__ volatile("");
}

static __attribute__((noipa)) void run_replaced(const uint8_t *code) {
    run(code);
    __asm__ volatile("");
}

static void write_map(const char *suffix, const uint8_t *code, const char *name) {
    char path[64], final[64];
    sprintf(final, "/tmp/perf-%d.map", getpid());
    sprintf(path, "%.40s%s", final, suffix);
    FILE *map = fopen(path, "w");
    fprintf(map, "%lx %zx %s\n", (unsigned long)code, sizeof plain, name);
    if (fclose(map) || rename(path, final)) err(1, "%s", path);
}

static FILE *dump;

static void put(const void *bytes, size_t size) { fwrite(bytes, size, 1, dump); }
#define PUT(type, ...) put((type[]){__VA_ARGS__}, sizeof((type[]){__VA_ARGS__}))

static void begin(uint32_t kind, size_t size) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    PUT(uint32_t, kind, 16 + size);
    PUT(uint64_t, now.tv_sec * 1000000000ull + now.tv_nsec);
}

static void load(uint8_t *code, const char *name, uint32_t line) {
    static const char file[] = "program.lua";
    uint64_t at = (uint64_t)memcpy(code, opaque, sizeof opaque);
    begin(2, 16 + 2 * 16 + sizeof file + 2);
    PUT(uint64_t, at, 2, at, line);
    put(file, sizeof file);
    PUT(uint64_t, at + 7, line + 1);
    put("\xff", 2);
    begin(4, 24 + sizeof eh_frame);
    PUT(uint64_t, sizeof eh_frame, 0, 0);
    put(eh_frame, sizeof eh_frame);
    begin(0, 40 + strlen(name) + 1 + sizeof opaque);
    PUT(uint32_t, getpid(), getpid());
    PUT(uint64_t, at, at, sizeof opaque, line);
    put(name, strlen(name) + 1);
    put(opaque, sizeof opaque);
    fflush(dump);
}

static void use_jitdump(uint8_t *code) {
    char path[64];
    sprintf(path, "jit-%d.dump", getpid());
    dump = fopen(path, "w+");
    mmap(NULL, PAGE, PROT_READ | PROT_EXEC, MAP_PRIVATE, fileno(dump), 0);
    PUT(uint32_t, 0x4a695444, 1, 40, 62, 0, getpid(), 0, 0, 0, 0);
    load(code, "first", 10);
    run(code);

    uint64_t to = (uint64_t)memcpy(code + 256, opaque, sizeof opaque);
    begin(1, 48);
    PUT(uint32_t, getpid(), getpid());
    PUT(uint64_t, to, (uint64_t)code, to, sizeof opaque, 10);
    load(code, "second", 20);
    run_moved(code + 256);
    run_replaced(code);
}

int main(int argc, char **argv) {
    const char *mode = argv[argc - 1];
    int fd = !strcmp(mode, "memfd")  ? memfd_create("code", 0)
             : !strcmp(mode, "file") ? open("/tmp/code-cache", O_RDWR | O_CREAT, 0600)
                                     : -1;
    /* As large as .NET's, with the code far from its start. */
    if (fd >= 0 && ftruncate(fd, 1l << 40)) err(1, "ftruncate");
    int flags = fd >= 0 ? MAP_SHARED : MAP_ANONYMOUS | (strcmp(mode, "shared") ? MAP_PRIVATE : MAP_SHARED);
    uint8_t *code = mmap(NULL, PAGE, PROT_READ | PROT_WRITE | PROT_EXEC, flags, fd, fd >= 0 ? 1l << 30 : 0);
    if (code == MAP_FAILED) err(1, "mmap");
    memcpy(code, plain, sizeof plain);
    if (!strcmp(mode, "jitdump")) {
        use_jitdump(code);
        return 0;
    } else if (!strcmp(mode, "unnamed")) {
        run(memcpy(code + 256, plain, sizeof plain));
    } else if (!strcmp(mode, "rename")) {
        write_map("", code + 256, "something_else_with_a_longer_name");
        usleep(300000);
        write_map(".new", code, "compiled_loop");
    } else {
        write_map("", code, "compiled_loop");
    }
    if (!strcmp(mode, "fork") && fork()) return wait(NULL) < 0;
    run(code);
    return 0;
}
