// Does seeded random things to the current folder, and prints each outcome. Any two file systems
// that behave alike print the same.
#define _GNU_SOURCE
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define PICK(choices) choices[below(sizeof choices / sizeof *choices)]
#define SAY(call) say(#call, (long)(call))

static const char *const names[] = {"a", "b", "c", "d", "e", "d/a", "d/b", "d/e", "e/a", "d/e/a"};
static const int accesses[] = {O_RDONLY, O_WRONLY, O_RDWR, O_RDWR};
static const int openings[] = {0, O_CREAT, O_CREAT, O_CREAT | O_EXCL, O_CREAT | O_TRUNC,
                               O_CREAT | O_APPEND, O_APPEND, O_NOFOLLOW, O_DIRECTORY};
static const int allocations[] = {0, FALLOC_FL_KEEP_SIZE, FALLOC_FL_KEEP_SIZE | FALLOC_FL_PUNCH_HOLE};
static const unsigned renamings[] = {0, 0, RENAME_NOREPLACE, RENAME_EXCHANGE};
static unsigned char bytes[20000];

static long below(size_t limit) { return random() % (long)limit; }

static long say(const char *call, long result) {
    printf("%s = %ld %s\n", call, result, result < 0 ? strerror(errno) : "");
    return result;
}

static void show_bytes(const unsigned char *start, long length) {
    unsigned long hash = 0;
    for (long at = 0; at < length; at++) hash = hash * 31 + start[at];
    printf("%lx\n", hash);
}

// A folder's size and links, and its time once it is removed, are up to each file system.
static void show_status(long result, const struct stat *status) {
    if (result < 0) return;
    printf("mode %o owner %d:%d", status->st_mode, status->st_uid, status->st_gid);
    if (!S_ISDIR(status->st_mode)) printf(" size %ld links %lu", status->st_size, status->st_nlink);
    int is_removed = S_ISDIR(status->st_mode) && !status->st_nlink;
    printf(" time %ld\n", status->st_mtime < 1000 && !is_removed ? status->st_mtime : -1);
}

static void list(const char *folder) {
    struct dirent **entries;
    long count = SAY(scandir(folder, &entries, NULL, alphasort));
    for (long at = 0; at < count; at++) printf("%s %d\n", entries[at]->d_name, entries[at]->d_type);
}

static void through_mapping(int fd, long offset, long length) {
    struct stat status;
    if (fstat(fd, &status) || !S_ISREG(status.st_mode) || !status.st_size) return;
    unsigned char *mapped = mmap(NULL, status.st_size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (SAY(mapped == MAP_FAILED ? -1 : 0) < 0) return;
    show_bytes(mapped, status.st_size);
    offset %= status.st_size;
    memcpy(mapped + offset, bytes, length % (status.st_size - offset));
    munmap(mapped, status.st_size);
}

static void step(int *fd) {
    const char *name = PICK(names), *other = PICK(names);
    long offset = below(30000), length = 1 + below(below(2) ? 100 : sizeof bytes - 1);
    int mode = 0700 | below(0100), access = PICK(accesses), opening = PICK(openings);
    struct timespec times[2] = {{offset % 1000, 0}, {length % 1000, 0}};
    struct stat status;
    char path[32];
    memset(bytes, (int)below(256), length);
    printf("%s %s %d %ld %ld: ", name, other, *fd, offset, length);
    switch (below(30)) {
    case 0 ... 3: close(*fd); *fd = SAY(open(name, access | opening, mode)); break;
    case 4: close(*fd); *fd = SAY(open(".", O_TMPFILE | O_RDWR | (opening & O_EXCL), mode)); break;
    case 5 ... 7: SAY(write(*fd, bytes, length)); break;
    case 8: SAY(pwrite(*fd, bytes, length, offset)); break;
    case 9: show_bytes(bytes, SAY(read(*fd, bytes, length))); break;
    case 10: show_bytes(bytes, SAY(pread(*fd, bytes, sizeof bytes, offset % 5000))); break;
    case 11: SAY(ftruncate(*fd, offset)); break;
    case 12: SAY(truncate(name, offset)); break;
    case 13: SAY(fallocate(*fd, PICK(allocations), offset, length)); break;
    case 14: through_mapping(*fd, offset, length); break;
    case 15: show_status(SAY(fstat(*fd, &status)), &status); break;
    case 16: show_status(SAY(lstat(name, &status)), &status); break;
    case 17 ... 18: SAY(unlink(name)); break;
    case 19: SAY(mkdir(name, mode)); break;
    case 20: SAY(rmdir(name)); break;
    case 21: SAY(renameat2(AT_FDCWD, name, AT_FDCWD, other, PICK(renamings))); break;
    case 22: SAY(link(name, other)); break;
    case 23: SAY(symlink(name, other)); break;
    case 24: SAY(fchmod(*fd, mode)); SAY(fsync(*fd)); break;
    case 25: SAY(utimensat(AT_FDCWD, name, times, 0)); show_status(stat(name, &status), &status); break;
    case 26: list(below(2) ? "." : name); break;
    case 27: show_bytes(bytes, SAY(readlink(name, (char *)bytes, 100))); break;
    case 28:
        sprintf(path, "/proc/self/fd/%d", *fd);
        SAY(linkat(AT_FDCWD, path, AT_FDCWD, name, AT_SYMLINK_FOLLOW));
        break;
    case 29: SAY(fcntl(*fd, F_SETFL, opening & O_APPEND)); break;
    }
}

// Far deeper than PATH_MAX.
static void descend(void) {
    char name[201] = {0};
    memset(name, 'n', 200);
    for (int depth = 0; depth < 60; depth++) SAY(mkdir(name, 0777) || chdir(name) ? -1 : 0);
    int fd = SAY(open("deep", O_CREAT | O_RDWR, 0666));
    SAY(write(fd, name, 200));
    list(".");
    SAY(unlink("deep"));
    for (int depth = 0; depth < 60; depth++) SAY(chdir("..") || rmdir(name) ? -1 : 0);
}

int main(int argc, char **argv) {
    int fds[] = {-1, -1, -1, -1};
    if (argc != 3) return 2;
    close_range(3, ~0U, 0);
    srandom(atoi(argv[1]));
    for (int left = atoi(argv[2]); left; left--) step(&PICK(fds));
    descend();
}
