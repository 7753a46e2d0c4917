//! The workloads of `vmprof doctor --self-test`. Each prints what it measured as lines of `NAME NUMBER`.

mod guest_perf;
mod work;

use std::process::ExitCode;

use anyhow::{Result, bail};

pub fn command(arguments: &[String]) -> Result<ExitCode> {
    match arguments.first().map(String::as_str) {
        Some("profile") => work::known_profile()?,
        Some("count") => work::known_count(),
        Some("perf") => guest_perf::count_and_sample()?,
        _ => bail!("this is a part of `vmprof doctor --self-test`"),
    }
    Ok(ExitCode::SUCCESS)
}
