/* A second translation unit, which must share the first one's descriptor. */

#include <vmprof.h>

void inner(const char *name) {
    vmprof_begin_in(VMPROF_PROCESS, name);
    vmprof_skip_begin();
    vmprof_begin_in(VMPROF_THREAD, "thread");
    vmprof_end_in(VMPROF_THREAD, "thread", 1);
    vmprof_skip_end();
    vmprof_end_in(VMPROF_PROCESS, name, 10);
}
