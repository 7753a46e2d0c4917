// Works out one sum again and again, with naps between, and prints a dot if it came out as at first.
// It needs no library, so that a profiler has little to read.
typedef unsigned long Words __attribute__((vector_size(16)));

static void call(long number, const void *first, const void *second, long third) {
    __asm__ volatile("syscall" : "+a"(number) : "D"(first), "S"(second), "d"(third) : "rcx", "r11", "memory");
}

__attribute__((noipa)) static unsigned long sum(void) {
    static Words table[4096];
    Words state = {1, 2};
    for (int round = 0; round < 40 * 4096; round++) {
        Words *entry = &table[round % 4096];
        *entry = state = (state << 5) + (state >> 3) + (round < 4096 ? state : *entry) + 1;
    }
    return state[0] ^ state[1];
}

__attribute__((force_align_arg_pointer)) void _start(void) {
    static const long nap[] = {0, 5000000};
    for (unsigned long first = sum();;) {
        call(1, (void *)1, sum() == first ? "." : "X", 1);
        call(35, nap, 0, 0);
    }
}
