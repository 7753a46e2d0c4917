// A small program with an inlined call, a library call and a file-local function.
#include <stdio.h>

static inline __attribute__((always_inline)) void greet(void) {
    puts("hello");
}

static __attribute__((noipa)) int leaf(int rounds) {
    greet();
    return rounds + 1;
}

int main(int argc, char **argv) {
    return leaf(argc) * 3;
}
