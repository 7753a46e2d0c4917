/* The guest's end of network tests: `peer PORT [ADDRESS]`. It echoes datagrams on that port, and
 * does what the first line of each connection says, whichever side has opened it. */

#include <arpa/inet.h>
#include <errno.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

enum { WORDS = 8192, STACK_BYTES = 256 << 10 };
/* Word N of a stream is N times this. */
static const uint64_t STEP = 0x9e3779b97f4a7c15;

static void start(void *(*work)(void *), long socket)
{
    pthread_attr_t small;
    pthread_t thread;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, STACK_BYTES);
    pthread_attr_setdetachstate(&small, PTHREAD_CREATE_DETACHED);
    if (pthread_create(&thread, &small, work, (void *)socket))
        abort();
}

static struct sockaddr_in address_of(const char *address, long port)
{
    return (struct sockaddr_in){AF_INET, htons(port), {inet_addr(address)}, {0}};
}

static void source(int socket, long bytes)
{
    uint64_t words[WORDS], next = 0;
    while (bytes > 0) {
        for (int i = 0; i < WORDS; i++, next += STEP)
            words[i] = next;
        long length = bytes < (long)sizeof words ? bytes : (long)sizeof words;
        if (send(socket, words, length, MSG_NOSIGNAL) != length)
            return;
        bytes -= length;
    }
}

/* Returns the length of the stream, or -1 if it is wrong, or -2 if it is reset. */
static long sink(int socket)
{
    uint64_t words[WORDS], next = 0;
    long total = 0, length;
    while ((length = recv(socket, words, sizeof words, MSG_WAITALL)) > 0) {
        uint64_t difference = 0;
        for (long i = 0; i < length / 8; i++, next += STEP)
            difference |= words[i] ^ next;
        if (difference)
            return -1;
        total += length;
    }
    return length < 0 && errno == ECONNRESET ? -2 : total;
}

static void echo(int socket)
{
    char bytes[4096];
    long length;
    while ((length = read(socket, bytes, sizeof bytes)) > 0)
        send(socket, bytes, length, MSG_NOSIGNAL);
}

static void *obey(void *argument);

static void dial(int asker, long port)
{
    struct sockaddr_in host = address_of("10.0.2.2", port);
    int out = socket(AF_INET, SOCK_STREAM, 0);
    int error = connect(out, (struct sockaddr *)&host, sizeof host) ? errno : 0;
    dprintf(asker, "%s", strerror(error));
    if (error)
        close(out);
    else
        start(obey, out);
}

static void *obey(void *argument)
{
    int socket = (long)argument;
    char line[32] = {0};
    for (size_t i = 0; i < sizeof line - 1 && read(socket, line + i, 1) == 1 && line[i] != '\n';)
        i++;
    long number = atol(line + strcspn(line, " "));
    if (!strncmp(line, "source", 6)) {
        source(socket, number);
    } else if (!strncmp(line, "sink", 4)) {
        sleep(number);
        dprintf(socket, "%ld", sink(socket));
    } else if (!strncmp(line, "listen", 6)) {
        shutdown(socket, SHUT_WR);
        printf("%ld\n", sink(socket));
    } else if (!strncmp(line, "echo", 4)) {
        echo(socket);
    } else if (!strncmp(line, "reset", 5)) {
        char zeros[4096] = {0};
        /* For so many seconds it writes what it can, and reads nothing. */
        for (time_t end = time(NULL) + number; time(NULL) < end;)
            if (send(socket, zeros, sizeof zeros, MSG_DONTWAIT) < 0)
                usleep(1000);
        setsockopt(socket, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
    } else if (!strncmp(line, "dial", 4)) {
        dial(socket, number);
    } else if (!strncmp(line, "exit", 4)) {
        source(socket, number);
        exit(0);
    }
    close(socket);
    return NULL;
}

static void *echo_datagrams(void *argument)
{
    static char bytes[1 << 16];
    for (;;) {
        struct sockaddr_in from;
        socklen_t size = sizeof from;
        long length = recvfrom((long)argument, bytes, sizeof bytes, 0, (void *)&from, &size);
        sendto((long)argument, bytes, length, 0, (void *)&from, size);
    }
    return NULL;
}

int main(int argc, char **argv)
{
    struct sockaddr_in own = address_of(argc > 2 ? argv[2] : "0.0.0.0", atol(argv[1]));
    int tcp = socket(AF_INET, SOCK_STREAM, 0), udp = socket(AF_INET, SOCK_DGRAM, 0);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){8192, 8192});
    setlinebuf(stdout);
    if (bind(tcp, (void *)&own, sizeof own) || bind(udp, (void *)&own, sizeof own) ||
        listen(tcp, 4096)) {
        perror("peer");
        return 1;
    }
    start(echo_datagrams, udp);
    puts("listening");
    for (;;)
        start(obey, accept(tcp, NULL, NULL));
}
