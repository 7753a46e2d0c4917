// One process for each of the rarer ways to wait. Each is named after what it does, and waits for about 0.2 s.
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#define MUST(ok) ((ok) ? (void)0 : (perror(#ok), exit(1)))

static char bytes[8];
static struct { long before; int word; } state = {1};

static void in_accept(void) {
    struct sockaddr_un address = {AF_UNIX, "/tmp/door"};
    int listener = socket(AF_UNIX, SOCK_STREAM, 0);
    MUST(!bind(listener, (void *)&address, sizeof address) && !listen(listener, 1));
    accept(listener, NULL, NULL);
}

static void in_poll(void) {
    MUST(!mkfifo("/tmp/fifo", 0600));
    poll(&(struct pollfd){open("/tmp/fifo", O_RDWR), POLLIN}, 1, -1);
}

static void in_fault(void) {
    int handler = syscall(SYS_userfaultfd, 0);
    volatile char *page = mmap(NULL, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    MUST(!ioctl(handler, UFFDIO_API, &(struct uffdio_api){UFFD_API}));
    MUST(!ioctl(handler, UFFDIO_REGISTER, &(struct uffdio_register){{(long)page, 4096}, UFFDIO_REGISTER_MODE_MISSING}));
    *page;
}

static void in_flock(void) {
    for (;;) MUST(!flock(open("/tmp/lock", O_CREAT, 0600), LOCK_EX));
}

// The 32-bit ABI's 29 is the other's shmget.
static void in_pause32(void) { asm volatile("int $0x80" : : "a"(29)); }
static void in_epoll(void) { epoll_wait(epoll_create1(0), &(struct epoll_event){0}, 1, -1); }
static void in_select(void) { select(0, NULL, NULL, NULL, &(struct timeval){9}); }
static void in_timerfd(void) { MUST(read(timerfd_create(CLOCK_MONOTONIC, 0), bytes, 8)); }
static void in_eventfd(void) { MUST(read(eventfd(0, 0), bytes, 8)); }
static void in_futex(void) { syscall(SYS_futex, &state.word, 0, 0, NULL); }
static void in_stop(void) { raise(SIGSTOP); }
static void in_wait(void) { fork() ? wait(NULL) : (prctl(PR_SET_NAME, "waited-for"), pause()); }

#define START(what) \
    if (!fork()) prctl(PR_SET_NAME, #what), what(), exit(1)

int main(void) {
    START(in_accept); START(in_poll); START(in_fault); START(in_flock); START(in_pause32); START(in_epoll);
    START(in_select); START(in_timerfd); START(in_eventfd); START(in_futex); START(in_stop); START(in_wait);
    usleep(200000);
}
