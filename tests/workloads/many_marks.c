// Marks 20,000 regions of exactly a microsecond, a few without a line end, and then one badly.
#include <fcntl.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

static long long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}

int main(void) {
    int marks = open("/dev/vmprof-mark", O_WRONLY);
    for (int region = 0; region < 20000; region++) {
        long long start = now();
        dprintf(marks, "@%lld begin short\n", start);
        while (now() < start + 1000) {}
        dprintf(marks, "@%lld end short\n", start + 1000);
    }
    const char *const unended[] = {"begin bare", "end bare", "begin lonely", "note last"};
    for (int mark = 0; mark < 4; mark++) {
        usleep(100000);
        dprintf(marks, "%s", unended[mark]);
    }
}
