// Functions that both units inline, several deep, so that dwz has something to share.
#include <stdio.h>
#include <stdlib.h>

#define INLINE static inline __attribute__((always_inline))

struct table {
    unsigned *slots;
    unsigned size, used;
};

unsigned count_words(const char *text);

INLINE unsigned rotate(unsigned value, unsigned by) {
    return value << by | value >> (32 - by);
}

INLINE unsigned mix(unsigned value) {
    value = rotate(value * 0xcc9e2d51, 15);
    return rotate(value * 0x1b873593, 13) ^ value;
}

INLINE unsigned *find(struct table *table, unsigned key) {
    unsigned at = mix(key) % table->size;
    while (table->slots[at] && table->slots[at] != key)
        at = (at + 1) % table->size;
    return &table->slots[at];
}

INLINE void grow(struct table *table) {
    struct table larger = {NULL, table->size * 2 + 8, table->used};
    larger.slots = (unsigned *)calloc(larger.size, sizeof *larger.slots);
    if (!larger.slots) {
        perror("calloc");
        abort();
    }
    for (unsigned at = 0; at < table->size; at++)
        if (table->slots[at])
            *find(&larger, table->slots[at]) = table->slots[at];
    free(table->slots);
    *table = larger;
}

INLINE void insert(struct table *table, unsigned key) {
    if (table->used * 2 >= table->size)
        grow(table);
    unsigned *slot = find(table, key);
    table->used += !*slot;
    *slot = key;
}
