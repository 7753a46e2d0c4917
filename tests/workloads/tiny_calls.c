/* Functions of a block or two, so that nearly every event is followed by a call or a return.
   `main` calls `choose`, which calls `left` or `right` by a random pointer. `left` calls `leaf`. */
#include <stdint.h>
#include <stdlib.h>

#define APART __attribute__((noipa))
static volatile uint64_t sink;

APART void leaf(uint64_t value) { sink = value; }

APART void left(uint64_t value) {
    leaf(value);
    sink = 0;
}

APART void right(uint64_t value) {
    if (value >> 62 & 1) sink = value;
}

APART void choose(uint64_t value) {
    static void (*const volatile ways[])(uint64_t) = {left, right};
    ways[value >> 63](value);
    sink = 1;
}

int main(int argc, char **argv) {
    uint64_t state = 1;
    for (int round = argc == 2 ? atoi(argv[1]) : 0; round > 0; round--)
        choose(state = state * 6364136223846793005u + 1442695040888963407u);
    return 0;
}
