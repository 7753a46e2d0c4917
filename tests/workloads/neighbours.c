/* `neighbours data|code shared|private`: two processes take 100 turns each at running through 160 KiB.
   What is private lies at the same address in both. What is shared lies at different ones. */
#define _GNU_SOURCE
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { BYTES = 160 << 10, TURNS = 100, LINE = 64 };

int main(int argc, char **argv) {
    int down[2], up[2], file = memfd_create("shared", 0);
    if (argc != 3 || pipe(down) || pipe(up) || ftruncate(file, BYTES)) return 2;
    int is_code = !strcmp(argv[1], "code"), is_shared = !strcmp(argv[2], "shared");
    int is_child = fork() == 0;
    char *place = (char *)0x10000000 + (is_shared && is_child ? 0x1003000 : 0), token = 0;
    if (mmap(place, BYTES, PROT_READ | PROT_WRITE | PROT_EXEC,
             MAP_FIXED | (is_shared ? MAP_SHARED : MAP_PRIVATE), file, 0) != place)
        return 3;
    /* Each line jumps to the next, and the last returns. */
    for (int at = 0; at < BYTES; at += LINE) memcpy(place + at, at + LINE < BYTES ? "\xeb\x3e" : "\xc3", 2);
    for (int turn = 0; turn < TURNS; turn++) {
        if (is_child && read(down[0], &token, 1) != 1) return 4;
        if (is_code) ((void (*)(void))place)();
        for (int at = 0; !is_code && at < BYTES; at += LINE) (void)*(volatile char *)(place + at);
        if (write(is_child ? up[1] : down[1], &token, 1) != 1) return 4;
        if (!is_child && read(up[0], &token, 1) != 1) return 4;
    }
    wait(NULL);
    return 0;
}
