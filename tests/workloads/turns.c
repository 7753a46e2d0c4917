/* `turns cache|branches ROUNDS`: `guilty` and `innocent` take turns, each of about 20,000 instructions.
   They are the same code, but only `guilty` is given data on which it misses. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { WORDS = 1 << 22 };
static volatile uint64_t words[WORDS], sink;

#define NEXT(state) ((state) * 6364136223846793005u + 1442695040888963407u)

#define TURN(name)                                                                                 \
    __attribute__((noipa)) uint64_t name(uint64_t state, uint64_t word_mask, uint64_t branch_mask) { \
        for (int step = 0; step < 1750; step++) {                                                  \
            state = NEXT(state);                                                                   \
            (void)words[state >> 40 & word_mask];                                                  \
            if (state >> 63 & branch_mask) sink = state;                                           \
        }                                                                                          \
        return state;                                                                              \
    }

TURN(guilty)
TURN(innocent)

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    int is_cache = !strcmp(argv[1], "cache");
    uint64_t state = 1;
    for (int word = 0; is_cache && word < WORDS; word += 512) words[word] = 1;
    for (int round = atoi(argv[2]); round > 0; round--) {
        state = guilty(state, is_cache ? WORDS - 1 : 0, !is_cache);
        state = innocent(state, 0, 0);
    }
    return 0;
}
