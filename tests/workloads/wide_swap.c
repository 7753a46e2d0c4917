// Swaps 16 bytes twice in a row, over and over, as lock-free code does, and checks the flags.
#include <stdio.h>

#define TRAP_FLAG 0x100

int main(void) {
    static unsigned long pair[2] __attribute__((aligned(16)));
    for (unsigned long round = 0; round < 1000000; round++) {
        unsigned long low = round, high = round, flags;
        __asm__ volatile("lock cmpxchg16b %[pair]\n lock cmpxchg16b %[pair]\n"
                         "lea -128(%%rsp), %%rsp\n pushf\n pop %[flags]\n lea 128(%%rsp), %%rsp"
                         : [pair] "+m"(pair), "+a"(low), "+d"(high), [flags] "=r"(flags)
                         : "b"(round + 1), "c"(round + 1)
                         : "cc");
        if (flags & TRAP_FLAG) return 1;
    }
    printf("%lu %lu\n", pair[0], pair[1]);
    return 0;
}
