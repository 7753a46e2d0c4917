//! More of the hosts that `make test` poses, and a distribution that is not Debian.

use std::path::Path;

use crate::support::nested::NestedMachine;
use crate::support::posing::assert_perf_works_on;
use crate::support::{KERNELS, Ran, Scratch, VMPROF};

#[test]
fn the_guests_perf_works_on_recent_processors() {
    // Ice Lake, Sapphire and Granite Rapids, Alder, Meteor and Lunar Lake; Zen 2 to 5.
    let intel = [0x6a, 0x8f, 0xad, 0x97, 0xaa, 0xbd].map(|model| (6, model));
    let amd = [(0x17, 0x31), (0x19, 0x01), (0x19, 0x11), (0x1a, 0x44)];
    for (family, model) in intel.into_iter().chain(amd) {
        for kernel in KERNELS {
            assert_perf_works_on(family, model, kernel);
        }
    }
}

/// Its clock is the wall clock of an emulator, whose pauses are so long that they skew the shares.
#[test]
fn the_self_test_runs_on_the_kvm_backend() {
    let scratch = Scratch::new();
    let mut machine = NestedMachine::new(&scratch);
    machine.add_vmprof(Path::new(VMPROF));
    let report =
        machine.run("vmprof doctor --self-test --kernel /vmlinux --modules /modules || true");
    println!("{report}");
    assert!(report.contains("host kvm, clock wall"));
    for test in ["user-stacks", "kernel-stacks"] {
        assert!(report.contains(&format!("pass     {test}")), "{test}");
    }
}

#[test]
fn a_root_without_apt_fetches_from_debian_and_passes_the_self_test() {
    let scratch = Scratch::new();
    scratch.sh(&format!(
        "mkdir -p root/proc root/dev root/tmp; cp '{VMPROF}' root/vmprof
        cp --parents $(ldd root/vmprof | grep -o '/[^ ]*') /etc/hosts /etc/resolv.conf root"
    ));
    let script = "mount --rbind /proc root/proc; mount --rbind /dev root/dev
        HOME=/ VMPROF_CACHE=/cache chroot root /vmprof doctor --self-test --host emulated";
    let mut unshare = scratch.command("unshare");
    Ran::of(unshare.args(["--map-root-user", "--mount", "sh", "-ec", script])).ok();
    assert_eq!(
        scratch.sh("ls root/cache/qemu/*/version root/cache/names/6.12 | wc -l"),
        "2\n"
    );
}
