// Prints random bytes from each source. With an argument it first does other work, and draws others.
#include <fcntl.h>
#include <sys/auxv.h>
#include <sys/random.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <random>

int main(int argc, char **) {
    unsigned long words[3];
    for (int child = 1; child < 20 * argc - 20; child++) {
        if (fork() == 0) _exit(0);
        wait(nullptr);
        // Long enough, in all, for the kernel to reseed itself.
        usleep(200000);
        if (getrandom(words, 24, 0) != 24) abort();
    }
    if (getrandom(words, 16, 0) != 16) abort();
    if (read(open("/dev/urandom", O_RDONLY), &words[2], 8) != 8) abort();
    auto *at_exec = reinterpret_cast<unsigned long *>(getauxval(AT_RANDOM));
    printf("%lx %lx %lx %x\n", words[0], words[2], *at_exec, std::random_device()());
}
