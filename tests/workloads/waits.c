// Threads that each wait in a known way. Each prints `NAME KIND PERCENT` for the parts of its time.
//
// waits SECONDS SCENE...: the scenes run side by side.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define KEEP __attribute__((noinline, noclone))
#define MUST(ok) ((ok) ? (void)0 : (perror(#ok), exit(1)))

static double end;
static pthread_mutex_t big_lock = PTHREAD_MUTEX_INITIALIZER;
static int pipe_ends[2], socket_ends[2], log_file;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static KEEP void take_lock(void) { MUST(!pthread_mutex_lock(&big_lock)); MUST(!pthread_mutex_unlock(&big_lock)); }
static KEEP void hold_lock(void) { MUST(!pthread_mutex_lock(&big_lock)); usleep(61000); MUST(!pthread_mutex_unlock(&big_lock)); }
static KEEP void read_pipe(void) { char byte; MUST(read(pipe_ends[0], &byte, 1) >= 0); }
static KEEP void feed_pipe(void) { MUST(write(pipe_ends[1], "x", 1) == 1); }
static KEEP void read_socket(void) { char byte; MUST(recv(socket_ends[0], &byte, 1, 0) >= 0); }
static KEEP void feed_socket(void) { MUST(send(socket_ends[1], "x", 1, 0) == 1); }
static KEEP void commit(void) { MUST(write(log_file, "x", 1) == 1); MUST(!fsync(log_file)); }
static KEEP void rest(int microseconds) { MUST(!usleep(microseconds)); }

static KEEP void spin(void) {
    for (volatile int turn = 0; turn < 50000; turn++) {}
}

struct part {
    const char *scene, *name, *wait;
    void (*act)(void);
    int rest_microseconds;
    // Closed at the end, so that its reader ends too.
    int *end;
};

static struct part parts[] = {
    {"mutex", "locker", "futex", take_lock, 37000},
    {"mutex", "holder", NULL, hold_lock, 13000},
    {"pipe", "pipe-reader", "pipe", read_pipe, 23000},
    {"pipe", "pipe-writer", NULL, feed_pipe, 79000, &pipe_ends[1]},
    {"socket", "socket-reader", "socket", read_socket, 53000},
    {"socket", "socket-writer", NULL, feed_socket, 89000, &socket_ends[1]},
    {"disk", "committer", "disk", commit, 300},
    {"timer", "napper", NULL, spin, 700},
    {"crowd", "spinner", NULL, spin},
    {"crowd", "spinner", NULL, spin},
    {"crowd", "spinner", NULL, spin},
};

// The kernel's own sums of this thread's running and waiting for a CPU.
static void read_schedstat(double seconds[2]) {
    FILE *file = fopen("/proc/thread-self/schedstat", "r");
    MUST(file && fscanf(file, "%lf %lf", &seconds[0], &seconds[1]) == 2);
    fclose(file);
    seconds[0] /= 1e9, seconds[1] /= 1e9;
}

// How long the thread has slept, which is all but running and queueing, and which needs no file to read.
static double off_cpu(void) {
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return now() - time.tv_sec - time.tv_nsec / 1e9;
}

static void *play(void *argument) {
    struct part *part = argument;
    pthread_setname_np(pthread_self(), part->name);
    double start = now(), rested = 0, scheduled[2];
    while (now() < end) {
        part->act();
        if (part->rest_microseconds) {
            double before = off_cpu();
            rest(part->rest_microseconds);
            rested += off_cpu() - before;
        }
    }
    read_schedstat(scheduled);
    double all = (now() - start) / 100, slept = 100 - (scheduled[0] + scheduled[1]) / all;
    double timer = part->wait ? rested / all : slept;
    printf("%s running %f\n%s run-queue %f\n%s timer %f\n", part->name, scheduled[0] / all, part->name,
           scheduled[1] / all, part->name, timer);
    if (part->wait) printf("%s %s %f\n", part->name, part->wait, slept - timer);
    if (part->end) close(*part->end);
    return NULL;
}

static void connect_sockets(void) {
    struct sockaddr_in address = {AF_INET, htons(7070), {htonl(INADDR_LOOPBACK)}};
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    MUST(!bind(listener, (void *)&address, sizeof address) && !listen(listener, 1));
    socket_ends[1] = socket(AF_INET, SOCK_STREAM, 0);
    MUST(!connect(socket_ends[1], (void *)&address, sizeof address));
    socket_ends[0] = accept(listener, NULL, NULL);
}

int main(int count, char **words) {
    pthread_t threads[sizeof parts / sizeof *parts];
    int started = 0;
    MUST(count > 2 && !pipe(pipe_ends));
    connect_sockets();
    for (int word = 2; word < count; word++)
        if (!strcmp(words[word], "disk")) MUST((log_file = open("/data/log", O_WRONLY | O_CREAT, 0600)) >= 0);
    end = now() + atof(words[1]);
    for (int word = 2; word < count; word++)
        for (size_t part = 0; part < sizeof parts / sizeof *parts; part++)
            if (!strcmp(words[word], parts[part].scene)) pthread_create(&threads[started++], NULL, play, &parts[part]);
    while (started) pthread_join(threads[--started], NULL);
    // Whoever reaps us would spin in the kernel while a thread is still taking down its part of /proc.
    usleep(2000);
}
