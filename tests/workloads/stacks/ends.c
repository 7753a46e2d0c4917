/* Stops at a breakpoint beneath one of the frames of ends.S.
 *
 * Usage: ends FUNCTION file|generated [early]. With `early` it also stops before the call.
 * Build it with frame pointers and -rdynamic.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#define FRAME __attribute__((noipa))

typedef void subject(void (*)(void), void *);

static char other_stack[1 << 16] __attribute__((aligned(4096)));

FRAME void stop(void) { __asm__ volatile("int3; nop"); }

FRAME void *return_address(void) { return __builtin_return_address(0); }

/* The frame's size varies, so its table goes by RBP and fits whatever RBP points at. */
FRAME void caller(subject *function, void *argument, int size) {
    char buffer[size];
    function(stop, argument);
    __asm__ volatile("" : : "r"(buffer) : "memory");
}

int main(int argc, char **argv) {
    char end_name[64];
    snprintf(end_name, sizeof end_name, "%s_end", argv[1]);
    char *start = dlsym(RTLD_DEFAULT, argv[1]), *end = dlsym(RTLD_DEFAULT, end_name);
    if (!strcmp(argv[2], "generated")) {
        char *page = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        start = memcpy(page, start, end - start);
    }
    void *(*volatile by_pointer)(void) = return_address;
    int changes_stacks = !strcmp(argv[1], "with_null_return_address");
    if (argc > 3)
        stop();
    caller((subject *)start, changes_stacks ? other_stack + sizeof other_stack : by_pointer(), argc);
    return 0;
}
