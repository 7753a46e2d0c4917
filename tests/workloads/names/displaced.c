/* Runs code that is not mapped from where its file says.
 *
 *   displaced page            moves the page of `hot` to anonymous memory
 *   displaced memfd           moves it to a file in memory, as for hugetlbfs
 *   displaced segment         moves all its code, and its headers if they are in that segment
 *   displaced huge            the same, to huge pages; link it with 2 MiB segments
 *   displaced FILE OFFSET     maps the library that starts there, and calls its entry point
 */
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define PAGE 4096ul
#define HUGE_PAGE (2ul << 20)

extern const Elf64_Ehdr __ehdr_start;

__attribute__((noipa, aligned(PAGE))) static void hot(void) {
    for (long i = 0; i < 15000000; i++) __asm__ volatile("");
}

static void move(char *start, size_t used, size_t size, int flags, int fd) {
    void *copy = mmap(NULL, size, PROT_READ | PROT_WRITE, flags, fd, 0);
    if (copy == MAP_FAILED) err(1, "mmap");
    memcpy(copy, start, used);
    if (mprotect(copy, size, PROT_READ | PROT_EXEC)) err(1, "mprotect");
    if (mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, start) == MAP_FAILED) err(1, "mremap");
}

static void move_segment(size_t unit, int flags) {
    const Elf64_Phdr *segments = (const void *)((const char *)&__ehdr_start + __ehdr_start.e_phoff);
    const Elf64_Phdr *first = segments, *code = segments;
    while (first->p_type != PT_LOAD) first++;
    while (code->p_type != PT_LOAD || !(code->p_flags & PF_X)) code++;
    size_t lead = code->p_vaddr % PAGE, used = lead + code->p_memsz;
    char *start = (char *)&__ehdr_start - first->p_vaddr + code->p_vaddr - lead;
    move(start, used, (used + unit - 1) / unit * unit, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1);
}

static void call_member(const char *path, off_t base) {
    int fd = open(path, O_RDONLY);
    union {
        Elf64_Ehdr header;
        char bytes[PAGE];
    } head;
    if (pread(fd, &head, sizeof head, base) != sizeof head) err(1, "%s", path);
    char *origin = mmap(NULL, 1 << 20, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    const Elf64_Phdr *segment = (const void *)(head.bytes + head.header.e_phoff);
    for (int i = 0; i < head.header.e_phnum; i++, segment++) {
        size_t lead = segment->p_vaddr % PAGE;
        int rights = PROT_READ | (segment->p_flags & PF_X ? PROT_EXEC : 0);
        if (segment->p_type == PT_LOAD)
            mmap(origin + segment->p_vaddr - lead, lead + segment->p_filesz, rights, MAP_PRIVATE | MAP_FIXED, fd,
                 base + segment->p_offset - lead);
    }
    ((void (*)(void))(origin + head.header.e_entry))();
    __asm__ volatile("");
}

int main(int argc, char **argv) {
    if (argc == 3) {
        call_member(argv[1], atol(argv[2]));
        return 0;
    }
    if (!strcmp(argv[1], "page")) {
        move((char *)hot, PAGE, PAGE, MAP_PRIVATE | MAP_ANONYMOUS, -1);
    } else if (!strcmp(argv[1], "memfd")) {
        int fd = memfd_create("text", 0);
        if (ftruncate(fd, PAGE)) err(1, "ftruncate");
        move((char *)hot, PAGE, PAGE, MAP_SHARED, fd);
    } else if (!strcmp(argv[1], "huge")) {
        move_segment(HUGE_PAGE, MAP_HUGETLB);
    } else {
        move_segment(PAGE, 0);
    }
    hot();
    return 0;
}
