//! An emulated host whose processor has another family and model.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use super::{Ran, Scratch, VMPROF};

/// Counts and samples with Debian's perf, and prints whatever the kernel complains of.
const SCRIPT: &str = "
    cat /sys/bus/event_source/devices/cpu*/rdpmc
    perf stat -x , true 2>&1 | awk -F , '$3 == \"cycles\" && $1 > 0 { print \"counted\" }'
    mount --bind /dev/null /proc/kallsyms
    perf record -q -N -B --no-bpf-event -o /tmp/data -e cycles -c 200000 sh -c :
    awk '$1 == \"PMI:\" && $2 > 0 { print \"sampled\" }' /proc/interrupts
    dmesg | grep -E 'unchecked MSR|WARNING: CPU|BUG:|Firmware Bug|unknown reason' || true";

/// The guest's perf must work on this processor. AMD's families start at 0x15, and Intel's is 6.
#[track_caller]
pub fn assert_perf_works_on(family: u8, model: u8, kernel: &str) {
    let scratch = Scratch::new();
    let qemu = images::Cache::open().unwrap().fetch_qemu(false).unwrap();
    let command = qemu.command();
    let words = [command.get_program()]
        .into_iter()
        .chain(command.get_args());
    let quoted: Vec<_> = words.map(|word| format!("'{}'", word.display())).collect();
    let wrapper = format!(
        "#!/bin/sh\ncd '{}'\nexec {} \"$@\" \
         -global max-x86_64-cpu.family={family} -global max-x86_64-cpu.model={model}",
        qemu.dir.display(),
        quoted.join(" "),
    );
    scratch.write("qemu", wrapper);
    fs::set_permissions(scratch.path("qemu"), Permissions::from_mode(0o755)).unwrap();

    let mut vmprof = scratch.command(VMPROF);
    vmprof.env("VMPROF_QEMU", scratch.path("qemu"));
    vmprof.args(["run", "--host", "emulated", "--cold", "--kernel", kernel]);
    vmprof.args(["--timeout", "3m"]);
    // kvm_amd needs AMD's name, so the engine puts Intel's on it.
    if family == 6 {
        vmprof.args(["--pmu-model", "intel"]);
    }
    let ran = Ran::of(vmprof.args(["sh", "-ec", SCRIPT])).ok();
    let what = format!("family {family:#x}, model {model:#x}, Linux {kernel}");
    assert_eq!(ran.text(), "0\ncounted\nsampled\n", "{what}");
}
