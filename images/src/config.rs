//! A kernel's configuration, and what vmprof loses for each option that it lacks.

use std::collections::HashMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Driver {
    BuiltIn,
    Module,
    Absent,
}

#[derive(Clone, Debug, Default)]
pub struct KernelConfig {
    enabled: HashMap<String, Driver>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    /// A command cannot run in the guest.
    Fatal,
    /// One feature is lost.
    Limiting,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Requirement {
    /// Without `CONFIG_`. Any one will do; the first is the one to recommend.
    pub options: &'static [&'static str],
    pub severity: Severity,
    /// What is lost without it, as a clause.
    pub loss: &'static str,
    /// The module that provides it, where it can be one.
    pub(crate) module: Option<&'static str>,
}

const fn fatal(options: &'static [&'static str], loss: &'static str) -> Requirement {
    Requirement {
        options,
        severity: Severity::Fatal,
        loss,
        module: None,
    }
}

const fn limiting(options: &'static [&'static str], loss: &'static str) -> Requirement {
    Requirement {
        severity: Severity::Limiting,
        ..fatal(options, loss)
    }
}

impl Requirement {
    const fn module(mut self, name: &'static str) -> Self {
        self.module = Some(name);
        self
    }
}

#[rustfmt::skip]
pub(crate) static REQUIREMENTS: &[Requirement] = &[
    fatal(&["ACPI"], "the guest finds neither its CPUs nor its devices"),
    fatal(&["X86_IO_APIC"], "devices cannot interrupt the guest"),
    fatal(&["KVM_GUEST"], "the guest has no clock to calibrate its timers with"),
    fatal(&["BLK_DEV_INITRD"], "the agent cannot be loaded"),
    fatal(&["BINFMT_ELF"], "no program can start"),
    fatal(&["DEVTMPFS"], "the guest has no /dev"),
    fatal(&["PROC_FS"], "the guest has no /proc"),
    fatal(&["SYSFS"], "the guest has no /sys"),
    fatal(&["TMPFS"], "the guest has no scratch space"),
    fatal(&["EPOLL"], "the agent cannot wait for the command"),
    fatal(&["SIGNALFD"], "the agent cannot wait for the command"),
    fatal(&["VIRTIO_MMIO"], "the guest sees no virtio device").module("virtio_mmio"),
    fatal(&["VIRTIO_CONSOLE"], "the agent cannot reach vmprof").module("virtio_console"),
    fatal(&["VIRTIO_FS"], "the guest cannot see the host's files").module("virtiofs"),
    fatal(&["OVERLAY_FS"], "the guest has no writable root").module("overlay"),
    limiting(&["KALLSYMS"], "kernel functions have no names"),
    limiting(&["KALLSYMS_ALL"], "the kernel's events can be sampled only if --kernel is its vmlinux"),
    limiting(&["DEBUG_INFO_BTF"], "process names, user stacks, module frames and the kernel's events need its vmlinux with DWARF, or --btf"),
    limiting(&["UNWINDER_ORC", "UNWINDER_FRAME_POINTER"], "kernel stacks end at the sampled function"),
    limiting(&["PERF_EVENTS"], "there is no virtual PMU, no process timeline and no guest count in `stat`"),
    limiting(&["SERIAL_8250_CONSOLE"], "--console and panic reports are empty"),
    limiting(&["PRINTK"], "--console and panic reports are empty"),
    limiting(&["SMP"], "the guest uses one vCPU"),
    limiting(&["VIRTIO_BLK"], "--disk and root images do not work").module("virtio_blk"),
    limiting(&["VIRTIO_NET"], "--publish and --net do not work").module("virtio_net"),
    limiting(&["EXT4_FS"], "root images do not work").module("ext4"),
    limiting(&["MODULES"], "modprobe does not work"),
    limiting(&["UNIX98_PTYS"], "commands get no terminal"),
    limiting(&["MULTIUSER"], "--user does not work"),
    limiting(&["BINFMT_SCRIPT"], "scripts cannot start by their #! line").module("binfmt_script"),
    limiting(&["FUTEX"], "programs with threads fail"),
    limiting(&["UNIX"], "there are no Unix sockets").module("unix"),
    limiting(&["INET"], "there is no loopback network"),
];

impl KernelConfig {
    pub fn parse(text: &str) -> Self {
        let lines = text.trim_start_matches('\u{feff}').split(['\n', '\r']);
        let enabled = lines.filter_map(|line| {
            let (name, value) = line.trim().strip_prefix("CONFIG_")?.split_once('=')?;
            let state = match value {
                "y" => Driver::BuiltIn,
                "m" => Driver::Module,
                _ => return None,
            };
            Some((name.to_owned(), state))
        });
        Self {
            enabled: enabled.collect(),
        }
    }

    /// `name` is without `CONFIG_`.
    pub fn option(&self, name: &str) -> Driver {
        self.enabled.get(name).copied().unwrap_or(Driver::Absent)
    }

    pub(crate) fn meets(&self, requirement: &Requirement) -> bool {
        let is_enabled = |name: &&str| self.option(name) != Driver::Absent;
        requirement.options.iter().any(is_enabled)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_config_saved_on_windows_reads_the_same() {
        let text =
            "\u{feff}CONFIG_SMP=y\r\n# CONFIG_ACPI is not set\r\nCONFIG_UNIX=m\rCONFIG_INET=n";
        let config = KernelConfig::parse(text);
        let states = ["SMP", "ACPI", "UNIX", "INET"].map(|name| config.option(name));
        use Driver::{Absent, BuiltIn, Module};
        assert_eq!(states, [BuiltIn, Absent, Module, Absent]);
    }
}
