/* main -> outer -> hot, with `step` inlined into `hot`. Nearly all the time is in `step`. */
#ifndef ROUNDS
#define ROUNDS 4000000
#endif

static inline __attribute__((always_inline)) unsigned long step(unsigned long x) {
    return (x * 1103515245 + (x >> 7)) * 40503 + (x >> 3);
}

static __attribute__((noipa)) unsigned long hot(unsigned long x) {
    for (long i = 0; i < ROUNDS; i++) x = step(x);
    return x;
}

__attribute__((noipa)) unsigned long outer(void) { return hot(1) + 1; }

int main(void) { return outer() == 0; }
