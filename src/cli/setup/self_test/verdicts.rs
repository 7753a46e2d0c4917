//! What each run must show. A finding gives the figure beside the one that was expected.

use std::collections::BTreeSet;

use agent::protocol::self_test::{COUNTED_STEPS, DEPTH};
use anyhow::{Context, Result, ensure};

use super::guest::{Run, Sample};

/// With so many, the tolerance of a share is more than three standard errors.
const MIN_SAMPLES: usize = 800;
const SHARE_TOLERANCE: f64 = 5.0;
const MIN_KERNEL_SAMPLES: usize = 10;
const MIN_RIGHT_PERCENT: f64 = 99.0;
/// A tenth of the time at the default rate.
const MAX_STOP_US: f64 = 100.0;

pub struct Verdict {
    pub passed: bool,
    pub finding: String,
}

fn verdict(passed: bool, finding: String) -> Result<Verdict> {
    Ok(Verdict { passed, finding })
}

fn percent(part: usize, whole: usize) -> f64 {
    100.0 * part as f64 / whole as f64
}

impl Sample {
    /// The workload's own functions, leaf first.
    fn path(&self) -> Vec<&str> {
        let symbols = self.frames.iter().filter_map(|it| it.symbol.as_deref());
        symbols
            .filter_map(|it| Some(it.split_once("self_test::work::")?.1))
            .collect()
    }

    fn is_in_kernel(&self) -> bool {
        self.frames.first().is_some_and(|leaf| leaf.kernel)
    }

    fn is_complete(&self) -> bool {
        self.end == "complete"
    }
}

impl Run {
    fn said(&self, name: &str) -> Result<f64> {
        let number = self.said.get(name).copied();
        number.with_context(|| format!("the workload did not report {name}"))
    }

    fn reported(&self, pointer: &str) -> Result<f64> {
        let number = self.report.pointer(pointer).and_then(|it| it.as_f64());
        number.with_context(|| format!("vmprof did not report {pointer}"))
    }

    fn spinning(&self) -> Result<Vec<&Sample>> {
        let is_spinning = |it: &&Sample| !it.is_in_kernel() && it.path().first() == Some(&"spin");
        let samples: Vec<_> = self.samples.iter().filter(is_spinning).collect();
        let (found, all) = (samples.len(), self.samples.len());
        ensure!(
            found >= MIN_SAMPLES,
            "{found} of {all} samples are in the workload's loop, of {MIN_SAMPLES} needed"
        );
        Ok(samples)
    }
}

pub fn user_stacks(run: &Run) -> Result<Verdict> {
    let samples = run.spinning()?;
    let deep = [&["spin"][..], &["one_quarter"; DEPTH], &["rounds"]].concat();
    let is_right = |sample: &&&Sample| {
        let path = sample.path();
        sample.is_complete()
            && (path.starts_with(&["spin", "three_quarters", "rounds"]) || path.starts_with(&deep))
    };
    let right = percent(samples.iter().filter(is_right).count(), samples.len());
    let vcpus = BTreeSet::from_iter(samples.iter().map(|it| it.cpu)).len();
    let finding = format!(
        "{right:.1}% of {} are whole and right ({MIN_RIGHT_PERCENT}% needed), from {vcpus} of 2 vCPUs",
        samples.len()
    );
    verdict(right >= MIN_RIGHT_PERCENT && vcpus == 2, finding)
}

pub fn kernel_stacks(run: &Run) -> Result<Verdict> {
    let is_reading = |sample: &&Sample| {
        let mut symbols = sample.frames.iter().map(|it| it.symbol.as_deref());
        symbols.any(|symbol| symbol == Some("read_zero"))
    };
    let samples: Vec<_> = run.samples.iter().filter(is_reading).collect();
    let found = samples.len();
    ensure!(
        found >= MIN_KERNEL_SAMPLES,
        "{found} samples are in the kernel's read_zero, of {MIN_KERNEL_SAMPLES} needed"
    );
    let is_right =
        |it: &&&Sample| it.is_complete() && it.path().starts_with(&["read_zeroes", "rounds"]);
    let right = percent(samples.iter().filter(is_right).count(), found);
    let finding = format!(
        "{right:.1}% of {found} reach their caller in user code ({MIN_RIGHT_PERCENT}% needed)"
    );
    verdict(right >= MIN_RIGHT_PERCENT, finding)
}

pub fn shares(run: &Run) -> Result<Verdict> {
    let samples = run.spinning()?;
    let weight_under = |caller| -> f64 {
        let under = samples
            .iter()
            .filter(|it| it.path().get(1) == Some(&caller));
        under.map(|it| it.weight as f64).sum()
    };
    let (most, rest) = (weight_under("three_quarters"), weight_under("one_quarter"));
    let share = 100.0 * most / (most + rest);
    let finding = format!(
        "{share:.1}% where 75 ± {SHARE_TOLERANCE} is true, in {} samples of {}",
        samples.len(),
        samples[0].event
    );
    verdict((share - 75.0).abs() <= SHARE_TOLERANCE, finding)
}

pub fn pause(run: &Run) -> Result<Verdict> {
    // Nearly all of the longest stops are samples, so this one is their median.
    let watched = run
        .samples
        .iter()
        .filter(|it| it.path().contains(&"watch_stops"));
    let stop_us = run.said(&format!("stop_{}_ns", watched.count() / 2))? / 1e3;
    let own_us = run.reported("/pauses/median_ns")? / 1e3;
    let finding = format!(
        "a sample stops the guest for {stop_us:.1} µs ({MAX_STOP_US} allowed), which is {:.1}% at 1 kHz; \
         the median in vmprof is {own_us:.1} µs",
        stop_us / 10.0
    );
    verdict(stop_us <= MAX_STOP_US, finding)
}

pub fn guest_perf(run: &Run) -> Result<Verdict> {
    let ratio = run.said("twice")? / run.said("once")?;
    ensure!(
        run.said("rdpmc")? == 0.0,
        "programs are offered RDPMC, which would crash them"
    );
    let finding = format!("twice the work counts {ratio:.2} times the cycles (2 ± 0.3)");
    verdict((ratio - 2.0).abs() <= 0.3, finding)
}

pub fn pmis(run: &Run) -> Result<Verdict> {
    let (periods, sent) = (run.said("periods")?, run.reported("/pmis")?);
    let (samples, in_place) = (run.said("samples")?, run.said("in_place")?);
    let finding = format!(
        "{periods} periods passed, {sent} PMIs were sent, and the guest took {samples} samples, \
         {in_place} of them in its loop"
    );
    let agree = [sent, samples, in_place]
        .iter()
        .all(|it| (it / periods - 1.0).abs() <= 0.1);
    verdict(periods >= 20.0 && agree, finding)
}

pub fn ticks(run: &Run) -> Result<Verdict> {
    // The guest's TSC also runs while the vCPU has no host CPU.
    let (ran, stolen) = (
        run.reported("/total/run_ns")?,
        run.reported("/total/stolen_ns")?,
    );
    let counted = run.reported("/total/events/tsc-ticks")? / run.said("ticks")?;
    let least = 0.9 * ran / (ran + stolen);
    let finding =
        format!("{counted:.2} times what the guest's TSC gives for its loop ({least:.2} to 1.5)");
    verdict((least..=1.5).contains(&counted), finding)
}

pub fn instructions(run: &Run) -> Result<Verdict> {
    let (counted, executed) = (
        run.reported("/total/events/instructions:u")?,
        2 * COUNTED_STEPS,
    );
    let finding = format!("{counted} counted in user mode, where {executed} ± 2% is true");
    verdict((counted / executed as f64 - 1.0).abs() <= 0.02, finding)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::guest::Frame;
    use super::*;

    fn run(said: &[(&str, f64)], report: serde_json::Value, stacks: &[(usize, &[&str])]) -> Run {
        let sample = |stack: &[&str], cpu| Sample {
            cpu,
            event: "test".into(),
            weight: 1,
            end: "complete".into(),
            frames: Vec::from_iter(stack.iter().map(|name| Frame {
                symbol: Some(format!("agent::self_test::work::{name}")),
                kernel: false,
            })),
        };
        let copies = |&(count, stack)| {
            (0..2)
                .cycle()
                .take(count)
                .map(move |cpu| sample(stack, cpu))
        };
        Run {
            said: said.iter().map(|&(name, it)| (name.into(), it)).collect(),
            report,
            samples: stacks.iter().flat_map(copies).collect(),
        }
    }

    #[test]
    fn wrong_shares_and_cut_stacks_fail() {
        let shallow = &["spin", "three_quarters", "rounds"][..];
        let cut = &["spin", "one_quarter", "rounds"][..];
        let right_shares = run(&[], json!({}), &[(750, shallow), (250, cut)]);
        assert!(shares(&right_shares).unwrap().passed);
        assert!(!user_stacks(&right_shares).unwrap().passed);
        assert!(kernel_stacks(&right_shares).is_err());
        let wrong_shares = run(&[], json!({}), &[(690, shallow), (310, cut)]);
        assert!(!shares(&wrong_shares).unwrap().passed);
    }

    #[test]
    fn lost_pmis_and_miscounted_instructions_fail() {
        for (samples, counted, passed) in [(99.0, 400_300_000, true), (80.0, 200_000_000, false)] {
            let said = [
                ("periods", 100.0),
                ("samples", samples),
                ("in_place", samples),
            ];
            let report = json!({"pmis": 100, "total": {"events": {"instructions:u": counted}}});
            let run = run(&said, report, &[]);
            assert_eq!(pmis(&run).unwrap().passed, passed);
            assert_eq!(instructions(&run).unwrap().passed, passed);
        }
    }
}
