//! The simulator on a machine whose KVM works and has no PMU.

use std::path::Path;

use images::Cache;
use walkdir::WalkDir;

use crate::support::nested::NestedMachine;
use crate::support::{Scratch, VMPROF};

#[test]
fn an_event_that_kvm_cannot_count_takes_the_emulated_host() {
    let scratch = Scratch::new();
    let cache = Cache::open().unwrap();
    let kernel = cache.emulated_host_kernel().unwrap();
    let qemu = cache.fetch_qemu(false).unwrap();
    let mut machine = NestedMachine::new(&scratch);
    machine.add_program(Path::new(VMPROF), "/bin/vmprof");
    let kernel = cache.dir().join("kernels").join(kernel.release);
    for folder in [kernel, qemu.dir, cache.dir().join("names")] {
        for file in WalkDir::new(folder).into_iter().map(Result::unwrap) {
            let inside = Path::new("/cache").join(file.path().strip_prefix(cache.dir()).unwrap());
            if file.file_type().is_file() {
                machine.add(file.path(), inside.to_str().unwrap());
            }
        }
    }
    let printed = machine.run(
        "export VMPROF_CACHE=/cache
        vmprof stat --host kvm -e instructions true || echo status $?
        vmprof stat --cold --memory 256M -e instructions:u /bin/true",
    );
    for expected in [
        "the host has no PMU; to simulate it, use `--host emulated`\nstatus 125\n",
        "KVM cannot count instructions:u, since the host has no PMU, so the host is emulated",
        "instructions:u    # simulated",
    ] {
        assert!(printed.contains(expected), "{printed}");
    }
}
