//! Opens two recordings to be compared.

use std::path::Path;

use anyhow::Result;
use profile::{Aspect, CompareOptions, Comparison, Frames, Recording};

use super::input::Choice;
use super::output::warn;

pub const DEFAULT_DRIFT_PERCENT: f64 = 25.0;

#[derive(clap::Args, Debug)]
pub struct Leniency {
    /// Compare although the recordings differ in host, event, vcpus, kernel or qemu
    #[arg(long, value_name = "WHAT", value_delimiter = ',', value_parser = aspect)]
    allow_different: Vec<Aspect>,
}

fn aspect(text: &str) -> Result<Aspect, &'static str> {
    let found = Aspect::ALL
        .into_iter()
        .find(|aspect| aspect.name().eq_ignore_ascii_case(text.trim()));
    found.ok_or("expected host, event, vcpus, kernel or qemu")
}

impl Leniency {
    pub fn options(self, choice: &Choice, drift_percent: f64) -> CompareOptions {
        CompareOptions {
            allow_different: self.allow_different,
            regions: choice.regions().to_vec(),
            drift_percent,
        }
    }
}

pub fn load_pair(
    choice: &Choice,
    [old, new]: [&Path; 2],
    frames: Frames,
) -> Result<[Recording; 2]> {
    let mut pair = [choice.load(old)?, choice.load(new)?];
    let (old, new) = pair.split_at_mut(1);
    Recording::keep_comparable_frames([old, new], frames);
    Ok(pair)
}

/// Warns of what makes the comparison less than it seems.
pub fn compare<'a>(
    old: &'a Recording,
    new: &'a Recording,
    options: &CompareOptions,
) -> Result<Comparison<'a>> {
    let comparison = Comparison::new(old, new, options)?;
    comparison.caveats().into_iter().for_each(warn);
    Ok(comparison)
}
