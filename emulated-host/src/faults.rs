//! QEMU's faults: which versions have each, when it can bite, and what is done about it.

use emulated_init::Settings;
use engine::Adaptations;

use crate::Clock;

/// Major and minor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(u32, u32);

impl Version {
    /// From such text as `7.2.22 (Debian 1:7.2+dfsg-7)`.
    pub fn parse(text: &str) -> Option<Self> {
        let mut numbers = text.split(|c: char| !c.is_ascii_digit()).map(str::parse);
        Some(Self(numbers.next()?.ok()?, numbers.next()?.ok()?))
    }

    /// After CMPXCHG16B, part of a pointer can be left in the flags.
    fn garbles_flags(self) -> bool {
        self < Self(8, 0)
    }

    /// KVM then restores the reset value of XCR0 at each entry, and the guest loses its vector
    /// registers.
    fn ignores_xsetbv_intercept(self) -> bool {
        self < Self(9, 0)
    }

    /// Nested paging is skipped while the guest's own paging is off, until commit b56617bbcb47.
    fn skips_nested_paging(self) -> bool {
        (Self(8, 0)..Self(9, 2)).contains(&self)
    }

    /// Older ones ask for the right to write to a file that they map privately.
    pub fn maps_read_only_files(self) -> bool {
        self >= Self(8, 2)
    }

    /// These have version 4 of the interface for plugins, and let one read registers at any time.
    pub fn loads_the_plugin(self) -> bool {
        (Self(9, 2)..Self(10, 1)).contains(&self)
    }

    /// What can still go wrong under this version, whatever vmprof does.
    pub fn open_fault(self) -> Option<&'static str> {
        if self.garbles_flags() {
            Some("can crash programs that use cmpxchg16b")
        } else if self.skips_nested_paging() {
            Some("may fail to start a second vCPU or a --kaslr kernel")
        } else {
            None
        }
    }
}

/// The workarounds for one emulated host. That for an interrupt delivered twice is not among them,
/// since every version needs it on every clock: see [`crate::injection`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Workarounds {
    pub cpus: u8,
    pub host_kernel_arguments: &'static str,
    pub guest_kernel_arguments: Option<&'static str>,
    pub settings: Settings,
}

impl Workarounds {
    pub fn new(version: Version, clock: Clock, vcpus: u8) -> Self {
        // Two faults of every version are races between QEMU's threads:
        // - Whenever a CPU restores its FPU, QEMU rewrites the first CPU's flags with no lock, which
        //   can undo the switch of nested paging at an entry or exit. So that CPU runs no guest.
        // - Code that one CPU patches can stay half-patched on another. So the host's kernel patches
        //   itself on one CPU, and the guest's stale breakpoints are undone.
        let parallel = clock.runs_in_parallel(vcpus);
        Self {
            cpus: if parallel { vcpus.saturating_add(1) } else { 1 },
            // Broadcast IPIs would have the kernel patch itself again when the last CPU starts.
            host_kernel_arguments: if parallel {
                "maxcpus=1 no_ipi_broadcast=1"
            } else {
                ""
            },
            // The allocator uses it so often that an exit would sooner or later save such flags.
            guest_kernel_arguments: version.garbles_flags().then_some("clearcpuid=cx16"),
            settings: Settings {
                turn_ns: clock.turn_ns(vcpus),
                spare_first_cpu: parallel,
                preset_xcr0: version.ignores_xsetbv_intercept(),
                undo_stale_breakpoints: parallel,
            },
        }
    }
}

/// For an engine on this machine's own KVM, which may itself run under a QEMU of any version.
pub fn adaptations_to_this_cpu(vcpus: u8) -> Adaptations {
    let is_qemus = vmm::cpu_is_qemus();
    let settings = Settings {
        preset_xcr0: is_qemus,
        undo_stale_breakpoints: is_qemus && vcpus > 1,
        ..Settings::default()
    };
    Adaptations {
        // Here its threads have CPUs of their own, and only root may ask for it.
        take_priority: None,
        ..settings.adaptations()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn version(text: &str) -> Version {
        Version::parse(text).unwrap()
    }

    #[test]
    fn only_versions_with_a_fault_that_is_left_open_are_warned_of() {
        let versions = ["7.2.22 (Debian 1:7.2)", "8.0.0", "9.1.3", "9.2.0", "10.0"];
        let warned = versions.map(|text| version(text).open_fault().is_some());
        assert_eq!(warned, [true, true, true, false, false]);
        assert_eq!(Version::parse("unknown"), None);
    }

    #[test]
    fn an_engine_on_this_machine_asks_for_no_priority() {
        assert!(adaptations_to_this_cpu(2).take_priority.is_none());
    }

    #[test]
    fn a_workaround_is_applied_only_where_it_is_needed() {
        for clock in [Clock::Instructions, Clock::Deterministic] {
            let none = Workarounds {
                cpus: 1,
                host_kernel_arguments: "",
                guest_kernel_arguments: None,
                settings: Settings {
                    turn_ns: clock.turn_ns(4),
                    ..Settings::default()
                },
            };
            assert_eq!(Workarounds::new(version("10.0.13"), clock, 4), none);
        }
        let old = Workarounds::new(version("7.2.22"), Clock::Wall, 1);
        assert_eq!(old.guest_kernel_arguments, Some("clearcpuid=cx16"));
        assert!(old.settings.preset_xcr0 && old.cpus == 1);
        let parallel = Workarounds::new(version("10.0.13"), Clock::Wall, 4);
        assert_eq!(parallel.cpus, 5);
        assert!(parallel.settings.spare_first_cpu && parallel.settings.undo_stale_breakpoints);
    }
}
