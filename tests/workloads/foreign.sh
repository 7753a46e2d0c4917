# shellcheck shell=sh
# Starts and drives a guest under some VMM. Its console is a shell. $vm is the VMM's process.

# The mitigations would only slow the emulator, but isolated page tables are part of the test.
arguments="console=ttyS0 quiet panic=-1 cryptomgr.notests pti=on"

mkdir -p /dev/pts
mount -t devpts pts /dev/pts

await() {
    until grep -q "$1" /console; do
        kill -0 "$vm" || { cat /console; return 1; }
        sleep 0.02
    done
}

start() {
    rm -f /keyboard
    mkfifo /keyboard
    : >/console
    "$@" <>/keyboard >>/console 2>&1 &
    vm=$!
    await booted
}

# Its arguments go to QEMU, which has its own seccomp filter on. $disk can name another drive.
start_qemu() {
    rm -f /monitor.in /monitor.out
    mkfifo /monitor.in
    : >/monitor.out
    start qemu-system-x86_64 -L /firmware -nodefaults -display none -sandbox on -accel kvm -cpu host \
        -serial stdio -monitor pipe:/monitor -drive "if=virtio,${disk:-file=/guest/disk.img,format=raw}" \
        -kernel /guest/bzImage -initrd /guest/initramfs -append "$arguments" "$@"
}

monitor() {
    echo "$*" >/monitor.in
}

# It wants a terminal.
start_alioth() {
    start script -qc "alioth boot --kernel /guest/bzImage --initramfs /guest/initramfs \
        --cmdline '$arguments' --blk file,path=/guest/disk.img $*" /dev/null
    vm=$(pidof alioth)
}

# Runs a line in the guest, and prints what that does.
guest() {
    : >/console
    printf '%s\necho finished\n' "$1" >/keyboard
    await finished
    grep -v finished /console || true
}

# One vCPU runs C, and the other Python in a cgroup.
start_splits() {
    guest 'taskset 1 split 9999 0 &'
    guest 'mkdir -p /cgroup/pods/web; taskset 2 /usr/bin/python3 -S /bin/split.py >/tmp/ready & echo $! >/cgroup/pods/web/cgroup.procs'
    guest 'until [ -s /tmp/ready ]; do sleep 0.05; done'
}

# Starts `vmprof attach` in the background as $attached, and waits for its first samples.
attach_as() {
    name=$1
    shift
    vmprof attach "$vm" -o "$name.data" "$@" 2>"$name.err" &
    attached=$!
    until grep -qs vcpu-0 /proc/"$attached"/task/*/comm; do
        kill -0 "$attached" || { cat "$name.err"; return 1; }
        sleep 0.02
    done
    sleep 0.3
}
