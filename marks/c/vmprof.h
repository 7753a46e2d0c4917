/* Marks regions for vmprof, from C99 or C++. Outside a guest, every call does nothing.
 *
 *     vmprof_begin("parse");
 *     for (int i = 0; i < 1000; i++) parse(input);
 *     vmprof_end("parse", 1000);
 *
 * Regions nest and repeat. Any thread may call, before or after a fork, and errno is left alone.
 * Names that end in an underscore are private. */

#ifndef VMPROF_H
#define VMPROF_H

#include <stddef.h>
#include <stdint.h>

/* Whose work a region counts: everyone's, the calling process's or the calling thread's. */
enum vmprof_scope { VMPROF_GUEST, VMPROF_PROCESS, VMPROF_THREAD };

#if defined(__linux__) && defined(__x86_64__) && defined(__LP64__) && defined(__GNUC__)

/* What a caller runs outside a hold is counted in its region, so that part is inlined and small. */
#define VMPROF_INLINE_ static inline __attribute__((always_inline, unused))
#define VMPROF_OUTLINE_ static __attribute__((noinline, unused))

/* Linux's own numbers. The C library would set errno, and hides some of this under -std=c99. */
enum {
    VMPROF_SYS_WRITE_ = 1,
    VMPROF_SYS_CLOSE_ = 3,
    VMPROF_SYS_IOCTL_ = 16,
    VMPROF_SYS_NANOSLEEP_ = 35,
    VMPROF_SYS_GETPID_ = 39,
    VMPROF_SYS_GETTID_ = 186,
    VMPROF_SYS_CLOCK_GETTIME_ = 228,
    VMPROF_SYS_OPENAT_ = 257,
    VMPROF_AT_FDCWD_ = -100,
    VMPROF_CLOCK_MONOTONIC_ = 1,
    VMPROF_EINTR_ = 4,
    VMPROF_FIONREAD_ = 0x541b,
    VMPROF_O_WRONLY_CLOEXEC_ = 02000001
};

enum {
    /* Descriptors that are never open. vmprof watches for an ioctl on them. */
    VMPROF_HOLD_ = 0x766d7001,
    VMPROF_RELEASE_ = 0x766d7002,
    VMPROF_ABSENT_ = -1,
    VMPROF_UNOPENED_ = -2,
    VMPROF_MAX_NAME_ = 1024,
    VMPROF_POLL_NS_ = 50000,
    VMPROF_PATIENCE_NS_ = 2000000000
};

#ifdef __cplusplus
extern "C" {
#endif
/* Weak, so that all translation units share one. */
extern int vmprof_fifo_;
__attribute__((weak)) int vmprof_fifo_ = VMPROF_UNOPENED_;
#ifdef __cplusplus
}
#endif

struct vmprof_line_ {
    long length;
    /* The words around a name take at most 71 bytes. */
    char text[VMPROF_MAX_NAME_ + 128];
};

VMPROF_INLINE_ long vmprof_syscall_(long number, long first, long second, long third) {
    __asm__ __volatile__("syscall"
                         : "+a"(number)
                         : "D"(first), "S"(second), "d"(third)
                         : "rcx", "r11", "memory");
    return number;
}

/* Sets no more registers than vmprof reads. */
VMPROF_INLINE_ void vmprof_signal_(long descriptor) {
    long number = VMPROF_SYS_IOCTL_;
    __asm__ __volatile__("syscall" : "+a"(number) : "D"(descriptor) : "rcx", "r11", "memory");
}

static inline long vmprof_now_(void) {
    long now[2] = {0, 0};
    vmprof_syscall_(VMPROF_SYS_CLOCK_GETTIME_, VMPROF_CLOCK_MONOTONIC_, (long)now, 0);
    return now[0] * 1000000000 + now[1];
}

static inline void vmprof_write_and_wait_(int fifo, const char *text, long length) {
    const long interval[2] = {0, VMPROF_POLL_NS_};
    const long deadline = vmprof_now_() + VMPROF_PATIENCE_NS_;
    while (vmprof_syscall_(VMPROF_SYS_WRITE_, fifo, (long)text, length) == -VMPROF_EINTR_) {
    }
    do {
        int unread = 0;
        vmprof_syscall_(VMPROF_SYS_IOCTL_, fifo, VMPROF_FIONREAD_, (long)&unread);
        if (unread == 0) return;
        vmprof_syscall_(VMPROF_SYS_NANOSLEEP_, (long)interval, 0, 0);
    } while (vmprof_now_() < deadline);
}

/* The agent relays what it has read before it reads again. So once it has taken the line, and then
 * an empty one, the host has the mark. */
static inline void vmprof_relay_(int fifo, const char *text, long length) {
    vmprof_write_and_wait_(fifo, text, length);
    vmprof_write_and_wait_(fifo, "\n", 1);
}

/* Takes no lock, which a fork could leave held. Threads that race all open, and one wins. */
VMPROF_OUTLINE_ int vmprof_open_(void) {
    static const char greeting[] = "--waits\n";
    const long opened = vmprof_syscall_(VMPROF_SYS_OPENAT_, VMPROF_AT_FDCWD_,
                                        (long)"/dev/vmprof-mark", VMPROF_O_WRONLY_CLOEXEC_);
    const int fifo = opened < 0 ? (int)VMPROF_ABSENT_ : (int)opened;
    int winner = VMPROF_UNOPENED_;
    if (fifo >= 0) vmprof_relay_(fifo, greeting, sizeof greeting - 1);
    if (__atomic_compare_exchange_n(&vmprof_fifo_, &winner, fifo, 0, __ATOMIC_ACQ_REL,
                                    __ATOMIC_ACQUIRE))
        return fifo;
    if (fifo >= 0) vmprof_syscall_(VMPROF_SYS_CLOSE_, fifo, 0, 0);
    return winner;
}

static inline void vmprof_add_words_(struct vmprof_line_ *line, const char *words) {
    while (*words) line->text[line->length++] = *words++;
}

static inline void vmprof_add_number_(struct vmprof_line_ *line, uint64_t number) {
    uint64_t place = 1;
    while (number / place >= 10) place *= 10;
    for (; place; place /= 10) line->text[line->length++] = (char)('0' + number / place % 10);
}

static inline void vmprof_add_name_(struct vmprof_line_ *line, const char *name) {
    size_t length = 0;
    while (length < VMPROF_MAX_NAME_ && name[length]) length++;
    /* A cut never falls before one of UTF-8's continuation bytes. */
    while (length > 0 && (name[length] & 0xc0) == 0x80) length--;
    for (size_t i = 0; i < length; i++)
        line->text[line->length++] = name[i] == '\r' || name[i] == '\n' ? (char)' ' : name[i];
}

static inline void vmprof_start_line_(struct vmprof_line_ *line, enum vmprof_scope scope) {
    const int by_process = scope == VMPROF_PROCESS;
    const long get_id = by_process ? VMPROF_SYS_GETPID_ : VMPROF_SYS_GETTID_;
    line->length = 0;
    vmprof_add_words_(line, "--waits");
    if (scope == VMPROF_GUEST) return;
    vmprof_add_words_(line, by_process ? " --pid " : " --tid ");
    vmprof_add_number_(line, (uint64_t)vmprof_syscall_(get_id, 0, 0, 0));
}

static inline void vmprof_send_line_(struct vmprof_line_ *line) {
    vmprof_add_words_(line, "\n");
    vmprof_relay_(__atomic_load_n(&vmprof_fifo_, __ATOMIC_ACQUIRE), line->text, line->length);
}

/* `verb` has a space on either side. */
VMPROF_OUTLINE_ void vmprof_send_(enum vmprof_scope scope, const char *verb, const char *name) {
    struct vmprof_line_ line;
    vmprof_start_line_(&line, scope);
    vmprof_add_words_(&line, verb);
    vmprof_add_name_(&line, name);
    vmprof_send_line_(&line);
}

VMPROF_OUTLINE_ void vmprof_send_end_(enum vmprof_scope scope, const char *name, uint64_t count) {
    struct vmprof_line_ line;
    vmprof_start_line_(&line, scope);
    vmprof_add_words_(&line, " end ");
    vmprof_add_name_(&line, name);
    vmprof_add_words_(&line, " --count ");
    vmprof_add_number_(&line, count);
    vmprof_send_line_(&line);
}

/* Whether this program runs under vmprof. */
VMPROF_INLINE_ int vmprof_in_guest(void) {
    const int fifo = __atomic_load_n(&vmprof_fifo_, __ATOMIC_ACQUIRE);
    return fifo >= 0 || (fifo == VMPROF_UNOPENED_ && vmprof_open_() >= 0);
}

/* Leaves the calling thread's work out of every region, until vmprof_skip_end. Pairs nest. */
VMPROF_INLINE_ void vmprof_skip_begin(void) {
    if (vmprof_in_guest()) vmprof_signal_(VMPROF_HOLD_);
}

VMPROF_INLINE_ void vmprof_skip_end(void) {
    if (vmprof_in_guest()) vmprof_signal_(VMPROF_RELEASE_);
}

/* Opens a region. Its name is cut at 1,024 bytes, and line ends in it become spaces. */
VMPROF_INLINE_ void vmprof_begin_in(enum vmprof_scope scope, const char *name) {
    if (!vmprof_in_guest()) return;
    vmprof_signal_(VMPROF_HOLD_);
    vmprof_send_(scope, " begin ", name);
    vmprof_signal_(VMPROF_RELEASE_);
}

/* Closes the region of that scope and name, which did its work `iterations` times. */
VMPROF_INLINE_ void vmprof_end_in(enum vmprof_scope scope, const char *name, uint64_t iterations) {
    if (!vmprof_in_guest()) return;
    vmprof_signal_(VMPROF_HOLD_);
    vmprof_send_end_(scope, name, iterations);
    vmprof_signal_(VMPROF_RELEASE_);
}

#else /* No guest runs this target. */

#define VMPROF_NO_GUEST_
#define VMPROF_INLINE_ static inline

VMPROF_INLINE_ int vmprof_in_guest(void) { return 0; }
VMPROF_INLINE_ void vmprof_skip_begin(void) {}
VMPROF_INLINE_ void vmprof_skip_end(void) {}

VMPROF_INLINE_ void vmprof_begin_in(enum vmprof_scope scope, const char *name) {
    (void)scope, (void)name;
}

VMPROF_INLINE_ void vmprof_end_in(enum vmprof_scope scope, const char *name, uint64_t iterations) {
    (void)scope, (void)name, (void)iterations;
}

#endif

VMPROF_INLINE_ void vmprof_begin(const char *name) { vmprof_begin_in(VMPROF_GUEST, name); }

VMPROF_INLINE_ void vmprof_end(const char *name, uint64_t iterations) {
    vmprof_end_in(VMPROF_GUEST, name, iterations);
}

#endif
