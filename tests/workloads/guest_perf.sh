#!/bin/sh
# Puts the guest's own perf through its paces, and prints each result as a line "NAME VALUE".
set -e

count() {
    name=$1 events=$2
    shift 2
    perf stat -x, -o /tmp/counts -e "$events" "$@"
    awk -F, -v name="$name" '$3 { gsub(" ", "-", $1); print name "-" $3, $1 }' /tmp/counts
}

pmis() {
    awk '$1 == "PMI:" { print $2 + $3 }' /proc/interrupts
}

record() {
    perf record -q -N -B --no-bpf-event -o /tmp/perf.data "$@"
}

# Each perf would spend a billion instructions on the kernel's names, and none is needed.
mount --bind /dev/null /proc/kallsyms
dmesg | sed -n 's/.*Performance Events:/driver/p'
./counted read

# The same work on each vCPU in turn, and twice the work. The first run also warms the file cache.
count missing instructions taskset 1 sleep 0
count once cycles,task-clock taskset 1 ./counted spin 20
count twice cycles,task-clock taskset 2 ./counted spin 40
count asleep cycles -D 200 sleep 1.2
count split cycles:u,cycles:k ./counted split 0.4

before=$(pmis)
record -e cycles -g ./counted spin 10
echo recorded-pmis $(($(pmis) - before))
echo samples $(perf script -i /tmp/perf.data -G -F ip | wc -l)

# perf's search for a period can miss most of a short run.
record -e cycles -c 600000 ./counted spin 30
perf script -i /tmp/perf.data -F ip,sym |
    awk '{ of[$2]++ } END { print "hot", +of["hot"]; print "cold", +of["cold"] }'

# With the guest's own throttle out of the way, only vmprof can prevent a livelock.
echo 25 >/proc/sys/kernel/perf_cpu_time_max_percent
echo 100000 >/proc/sys/kernel/perf_event_max_sample_rate
echo 0 >/proc/sys/kernel/perf_cpu_time_max_percent
before=$(pmis)
record -e cycles -c 1 ./counted spin 2
echo period-one-pmis $(($(pmis) - before))
echo all-pmis "$(pmis)"

dmesg | grep -i -E 'oops|BUG:|unknown reason|unchecked MSR|broken (PMU|BIOS)|WARNING.*events/' |
    sed 's/^/complaint /'

# Last, since it leaves the driver confused.
modprobe msr
./pmu_noise
