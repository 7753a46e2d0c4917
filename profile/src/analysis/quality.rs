//! What a reader should know before trusting a profile: its modes and its incomplete stacks.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::format::facts::Mode;
use crate::read::{NO_STACK, Recording, Sample, file_name};
use crate::text::{nonzero_percent, percent, printable};

/// The end of a stack whose native walk was whole, and so stopped in no module.
const SCRIPT_UNREADABLE: &str = "script-unreadable";

/// Walks that stopped for one reason in one module.
#[derive(Serialize)]
pub(crate) struct Incomplete<'a> {
    pub reason: &'a str,
    pub module: &'a str,
    pub samples: u64,
    pub percent: f64,
}

#[derive(Serialize)]
pub(crate) struct Quality<'a> {
    /// Shares of the weight.
    pub mode_percent: BTreeMap<&'static str, f64>,
    /// A share of the weight in kernel mode; `None` if there is none.
    pub kernel_irqs_off_percent: Option<f64>,
    /// Shares of the samples, the commonest first.
    pub incomplete: Vec<Incomplete<'a>>,
}

impl<'a> Quality<'a> {
    pub fn of(recording: &'a Recording, samples: impl Iterator<Item = &'a Sample> + Clone) -> Self {
        let mut by_mode = [0; Mode::ALL.len()];
        let mut irqs_off = 0;
        for sample in samples.clone() {
            by_mode[sample.mode as usize] += sample.weight;
            if sample.mode == Mode::Kernel && sample.irqs_off {
                irqs_off += sample.weight;
            }
        }
        let (all, kernel) = (by_mode.iter().sum(), by_mode[Mode::Kernel as usize]);
        Self {
            mode_percent: Mode::ALL
                .map(|mode| (mode.name(), percent(by_mode[mode as usize], all)))
                .into(),
            kernel_irqs_off_percent: (kernel > 0).then(|| percent(irqs_off, kernel)),
            incomplete: incomplete(recording, samples),
        }
    }

    /// `62.0% user, 38.0% kernel (12.5% of it with interrupts off)`.
    pub fn describe_modes(&self) -> String {
        let shares = Mode::ALL.map(|mode| (mode, self.mode_percent[mode.name()]));
        let describe = |&(mode, share): &(Mode, f64)| match (mode, self.kernel_irqs_off_percent) {
            (Mode::Kernel, Some(off)) => {
                format!("{share:.1}% kernel ({off:.1}% of it with interrupts off)")
            }
            _ => format!("{share:.1}% {}", mode.name()),
        };
        shares
            .iter()
            .filter(|(_, share)| *share > 0.0)
            .map(describe)
            .collect::<Vec<_>>()
            .join(", ")
    }
}

impl std::fmt::Display for Incomplete<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (reason, module) = (printable(self.reason), printable(file_name(self.module)));
        write!(f, "{} {reason}", nonzero_percent(self.percent))?;
        match self.reason {
            SCRIPT_UNREADABLE => Ok(()),
            _ => write!(f, " in {module}"),
        }
    }
}

pub(crate) fn incomplete<'a>(
    recording: &'a Recording,
    samples: impl Iterator<Item = &'a Sample>,
) -> Vec<Incomplete<'a>> {
    let walk_ends = recording.walk_ends();
    let mut all = 0;
    let mut counts = BTreeMap::<_, u64>::new();
    for sample in samples {
        all += 1;
        let symbol = match recording.text(sample.end) {
            "complete" => continue,
            SCRIPT_UNREADABLE => NO_STACK,
            _ => walk_ends[sample.stack as usize],
        };
        *counts
            .entry((sample.end, recording.symbol(symbol).module))
            .or_default() += 1;
    }
    let mut groups: Vec<_> = (counts.into_iter())
        .map(|((reason, module), samples)| Incomplete {
            reason: recording.text(reason),
            module: recording.text(module),
            samples,
            percent: percent(samples, all),
        })
        .collect();
    groups.sort_by_key(|group| std::cmp::Reverse(group.samples));
    groups
}
