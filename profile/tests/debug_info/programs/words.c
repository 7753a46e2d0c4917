// A second unit, which is both C and C++.
#include "table.h"

static __attribute__((noinline)) unsigned hash(const char *text, unsigned length, unsigned seed) {
    while (length--)
        seed = mix(seed + *text++);
    return seed;
}

unsigned count_words(const char *text) {
    struct table words = {NULL, 0, 0};
    for (const char *end = text; *end; end++)
        if (*end == ' ') {
            insert(&words, hash(text, end - text, 7));
            text = end + 1;
        }
    free(words.slots);
    return words.used;
}
