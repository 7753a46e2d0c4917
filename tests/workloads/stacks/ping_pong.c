/* Two processes pass a byte back and forth through pipes, for the number of seconds given. */
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

__attribute__((noipa)) static int exchange(int to, int from) {
    char byte = 0;
    return write(to, &byte, 1) == 1 && read(from, &byte, 1) == 1;
}

static double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

int main(int argc, char **argv) {
    int ping[2], pong[2];
    char byte;
    if (argc != 2 || pipe(ping) || pipe(pong))
        return 1;
    if (fork() == 0) {
        close(ping[1]);
        if (read(ping[0], &byte, 1) == 1)
            while (exchange(pong[1], ping[0]))
                ;
        return 0;
    }
    for (double end = seconds() + atof(argv[1]); seconds() < end;)
        exchange(ping[1], pong[0]);
    return 0;
}
