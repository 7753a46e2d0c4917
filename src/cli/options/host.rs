//! The options that say where the guest runs.

use anyhow::{Result, bail};
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use profile::{Clock, Host};

/// The value of `--host`. `None` is `auto`.
pub type HostOption = Option<Host>;

/// Each choice is a name, its help and its value.
fn one_of<T: Copy + Send + Sync + 'static, const N: usize>(
    choices: [(&'static str, &'static str, T); N],
) -> impl TypedValueParser<Value = T> {
    let names = choices.map(|(name, help, _)| PossibleValue::new(name).help(help));
    PossibleValuesParser::new(names).try_map(move |typed| {
        let found = choices.iter().find(|it| it.0.eq_ignore_ascii_case(&typed));
        found.map(|it| it.2).ok_or("it is none of the choices")
    })
}

pub fn hosts() -> impl TypedValueParser<Value = HostOption> {
    one_of([
        (
            "auto",
            "Hardware KVM when it is usable, else the emulated host",
            None,
        ),
        ("kvm", "Hardware KVM, or an error", Some(Host::Kvm)),
        (
            "emulated",
            "KVM inside QEMU's software CPU",
            Some(Host::Emulated),
        ),
    ])
}

pub fn clocks() -> impl TypedValueParser<Value = Clock> {
    one_of([
        (
            "instructions",
            "A nanosecond is an instruction, whatever the load on this machine",
            Clock::Instructions,
        ),
        (
            "wall",
            "Real time, most of which the emulator takes",
            Clock::Wall,
        ),
    ])
}

/// The host that the three options come to.
pub fn resolve(host: HostOption, clock: Option<Clock>, deterministic: bool) -> Result<HostOption> {
    let (needed, option) = match (deterministic, clock) {
        (true, Some(Clock::Wall)) => {
            bail!("--deterministic counts instructions; leave out `--clock wall`")
        }
        (true, _) => (Host::Deterministic, "--deterministic"),
        (false, Some(Clock::Instructions)) => (Host::Emulated, "--clock instructions"),
        (false, _) => return Ok(host),
    };
    if host == Some(Host::Kvm) {
        bail!("{option} runs on the emulated host; leave out `--host kvm`");
    }
    Ok(Some(needed))
}
