// Loops, recursion, cold paths and a function that the compiler clones.
#include "table.h"

INLINE void swap(unsigned *left, unsigned *right) {
    unsigned kept = *left;
    *left = *right;
    *right = kept;
}

static void sort(unsigned *values, unsigned count) {
    if (count < 2)
        return;
    unsigned smaller = 0;
    for (unsigned at = 1; at < count; at++)
        if (mix(values[at]) < mix(values[0]))
            swap(&values[++smaller], &values[at]);
    swap(values, &values[smaller]);
    sort(values, smaller);
    sort(values + smaller + 1, count - smaller - 1);
}

static __attribute__((noinline)) void fill(struct table *table, unsigned count, unsigned step) {
    for (unsigned key = 1; key < count; key += step) {
        insert(table, key);
        insert(table, mix(key));
    }
}

int main(int argc, char **argv) {
    struct table table = {NULL, 0, 0};
    fill(&table, argc * 100, 3);
    while (*++argv)
        insert(&table, count_words(*argv));
    sort(table.slots, table.size);
    return printf("%u\n", table.slots[0]) < 0;
}
