#!/bin/sh
# Has the kernel patch its scheduler on one CPU while another runs that code, then counts the hits
# of a kprobe that is a real breakpoint.
set -e
taskset -p 2 $$ >/dev/null
dd if=/dev/zero bs=1 | dd of=/dev/null bs=1 &
taskset -p 1 $$ >/dev/null
for _ in $(seq "$1"); do
    echo 1 >/proc/sys/kernel/sched_schedstats
    echo 0 >/proc/sys/kernel/sched_schedstats
done
kill $!

echo 0 >/proc/sys/debug/kprobes-optimization
cd /sys/kernel/tracing
# Past ftrace's hook, which ENDBR64 may precede.
echo 'p:hit __x64_sys_sync+5' 2>/dev/null >kprobe_events || echo 'p:hit __x64_sys_sync+9' >kprobe_events
echo 1 >events/kprobes/hit/enable
sync; sync; sync
grep -v -c -E 'FTRACE|OPTIMIZED' /sys/kernel/debug/kprobes/list
awk '{ print $2 }' kprobe_profile
