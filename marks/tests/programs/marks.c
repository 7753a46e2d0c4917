/* Makes the marks that test_libraries.py expects of every language. */

#include <errno.h>
#include <vmprof.h>

void inner(const char *name);

int main(int argc, char **argv) {
    errno = EDOM;
    vmprof_begin("outer");
    inner(argv[argc - 1]);
    vmprof_end("outer", UINT64_MAX);
    return errno != EDOM;
}
