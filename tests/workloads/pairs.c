/* `pairs NAME fast|slow [skip]`: two ways to do one job. It prints the seconds that the job took,
   without its preparation, which is all that `skip` does. With no arguments it prints the names. */
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define APART __attribute__((noipa))
enum { SIDE = 2048, MANY = 1 << 19, FEW = 1 << 16, LINE = 64 };

static volatile uint64_t sink;
static volatile int cells[SIDE][SIDE];
static volatile struct record {
    volatile struct record *next;
    char rest[LINE - sizeof(void *)];
} records[MANY];
static volatile uint64_t column[MANY];
static unsigned char bytes[FEW];

static void no_preparation(int is_slow) { (void)is_slow; }

static void fill_cells(int is_slow) {
    (void)is_slow;
    memset((void *)cells, 1, sizeof cells);
}

static APART void matrix(int is_slow) {
    for (int i = 0; i < SIDE; i++)
        for (int j = 0; j < SIDE; j++) (void)(is_slow ? cells[j][i] : cells[i][j]);
}

static void link_records(int is_shuffled) {
    static int order[MANY];
    for (int at = 0; at < MANY; at++) {
        int other = rand() % (at + 1), place = is_shuffled ? other : at;
        order[at] = order[place];
        order[place] = at;
        column[at] = at;
    }
    for (int at = 0; at < MANY; at++) records[order[at]].next = &records[order[(at + 1) % MANY]];
}

static APART void fields(int is_slow) {
    for (int pass = 0; pass < 16; pass++)
        for (int at = 0; at < MANY; at++) is_slow ? (void)records[at].next : (void)column[at];
}

static APART void list(int is_slow) {
    (void)is_slow;
    volatile struct record *record = records;
    for (int step = 0; step < 4 * MANY; step++) record = record->next;
}

static void fill_bytes(int is_shuffled) {
    for (int at = 0; at < FEW; at++) {
        int random = rand() % 256;
        bytes[at] = is_shuffled ? random : at / (FEW / 256);
    }
}

static APART void condition(int is_slow) {
    (void)is_slow;
    for (int pass = 0; pass < 100; pass++)
        for (int at = 0; at < FEW; at++)
            if (bytes[at] >= 128) sink = at;
}

static APART void north(void) { sink = 0; }
static APART void east(void) { sink = 1; }
static APART void south(void) { sink = 2; }
static APART void west(void) { sink = 3; }

static APART void dispatch(int is_slow) {
    (void)is_slow;
    static void (*const ways[])(void) = {north, east, south, west};
    for (int pass = 0; pass < 50; pass++)
        for (int at = 0; at < FEW; at++) ways[bytes[at] / 64]();
}

static APART void writes(int is_slow) {
    FILE *null = fopen("/dev/null", "w");
    if (is_slow) setvbuf(null, NULL, _IONBF, 0);
    for (int at = 0; at < 100000; at++) fwrite(bytes, 1, 16, null);
    fclose(null);
}

static APART void opens(int is_slow) {
    int zero = open("/dev/zero", O_RDONLY);
    for (int at = 0; at < 20000; at++) {
        if (is_slow) close(zero), zero = open("/dev/zero", O_RDONLY);
        sink = read(zero, bytes, 64);
    }
}

static APART void pages(int is_slow) {
    enum { BYTES = 256 << 10 };
    char *buffer = NULL;
    for (int round = 0; round < 200; round++) {
        if (is_slow && buffer) munmap(buffer, BYTES), buffer = NULL;
        if (!buffer) buffer = mmap(NULL, BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        for (int at = 0; at < BYTES; at += 8) ((volatile char *)buffer)[at] = 1;
    }
}

static APART void objects(int is_slow) {
    static char pool[1000][48], *volatile held[1000];
    for (int round = 0; round < 300; round++) {
        for (int at = 0; at < 1000; at++) memset(held[at] = is_slow ? malloc(48) : pool[at], at, 48);
        for (int at = 0; at < 1000; at++) is_slow ? free(held[at]) : (void)held[at];
    }
}

static APART void division(int is_slow) {
    uint64_t value = 1, factor = sink + 3;
    for (uint64_t step = 0; step < 10000000; step++) value = (is_slow ? value / factor : value * factor) + ~step;
    sink = value;
}

static APART void chains(int is_slow) {
    uint64_t a = sink, b = sink, c = sink, d = sink;
    for (int step = 0; step < 5000000; step++) {
        if (is_slow)
            a = d * d + 1, b = a * a + 1, c = b * b + 1, d = c * c + 1;
        else
            a = a * a + 1, b = b * b + 1, c = c * c + 1, d = d * d + 1;
    }
    sink = a + b + c + d;
}

static const struct pair {
    const char *name;
    void (*prepare)(int is_slow), (*run)(int is_slow);
} pairs[] = {
    {"matrix", fill_cells, matrix},         {"fields", link_records, fields},
    {"list", link_records, list},           {"condition", fill_bytes, condition},
    {"dispatch", fill_bytes, dispatch},     {"writes", no_preparation, writes},
    {"opens", no_preparation, opens},       {"pages", no_preparation, pages},
    {"objects", no_preparation, objects},   {"division", no_preparation, division},
    {"chains", no_preparation, chains},
};

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

int main(int argc, char **argv) {
    for (const struct pair *pair = pairs; pair < pairs + sizeof pairs / sizeof *pairs; pair++) {
        if (argc < 3) {
            puts(pair->name);
        } else if (!strcmp(argv[1], pair->name)) {
            int is_slow = !strcmp(argv[2], "slow");
            pair->prepare(is_slow);
            double start = now();
            if (argc == 3) pair->run(is_slow);
            printf("%.6f\n", now() - start);
        }
    }
    return 0;
}
