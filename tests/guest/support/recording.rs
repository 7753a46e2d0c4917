//! A recording, as a script would read it: through `info --json` and `export --format jsonl`.

use serde::Deserialize;
use serde_json::Value;

use super::Scratch;

#[derive(Clone, Debug, Deserialize)]
pub struct Frame {
    pub symbol: Option<String>,
    pub module: String,
    pub address: String,
    pub kernel: bool,
    pub inlined: bool,
    pub file: Option<String>,
    pub line: Option<u32>,
    pub language: Option<String>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Sample {
    pub time_ns: u64,
    pub cpu: u32,
    pub pid: u32,
    pub tid: u32,
    pub process: String,
    pub thread: String,
    pub event: String,
    pub weight: u64,
    pub mode: String,
    pub irqs_off: bool,
    pub late_ns: u64,
    pub end: String,
    /// Leaf first.
    pub frames: Vec<Frame>,
    pub syscall: Option<String>,
    pub wait: Option<String>,
    pub object: Option<String>,
    pub address: Option<String>,
    pub cgroup: Option<String>,
    pub waker: Option<Waker>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Waker {
    pub pid: u32,
    pub tid: u32,
    pub thread: String,
    pub end: String,
    pub frames: Vec<Frame>,
}

impl Waker {
    pub fn has(&self, symbol: &str) -> bool {
        (self.frames.iter()).any(|frame| frame.symbol.as_deref() == Some(symbol))
    }
}

impl Sample {
    /// Leaf first, with `?` for a frame that has no name.
    pub fn symbols(&self) -> Vec<&str> {
        self.frames
            .iter()
            .map(|frame| frame.symbol.as_deref().unwrap_or("?"))
            .collect()
    }

    pub fn has(&self, symbol: &str) -> bool {
        self.symbols().contains(&symbol)
    }

    /// Whether these are on the stack in this order, leaf first, perhaps with others between.
    pub fn passes_through(&self, symbols: &[&str]) -> bool {
        let mut stack = self.symbols().into_iter();
        symbols
            .iter()
            .all(|wanted| stack.any(|symbol| symbol == *wanted))
    }

    pub fn is_complete(&self) -> bool {
        self.end == "complete"
    }
}

pub struct Recording {
    pub info: Value,
    pub samples: Vec<Sample>,
}

impl Recording {
    /// Also checks that a finished recording accounts for every sample.
    #[track_caller]
    pub(super) fn read(scratch: &Scratch, file: &str) -> Self {
        let info = scratch.vmprof(&["info", "--json", "-i", file]).ok().stdout;
        let lines = scratch
            .vmprof(&["export", "--format", "jsonl", "-i", file])
            .ok()
            .text();
        let recording = Self {
            info: serde_json::from_slice(&info).unwrap(),
            samples: lines
                .lines()
                .map(|line| serde_json::from_str(line).unwrap())
                .collect(),
        };
        assert_eq!(recording.count("written"), recording.samples.len() as u64);
        if recording.info["finished"] == true {
            let fates = ["written", "idle", "filtered", "lost"].map(|fate| recording.count(fate));
            assert_eq!(
                recording.count("taken"),
                fates.iter().sum::<u64>(),
                "{}",
                recording.info
            );
        }
        recording
    }

    /// A field of `info`'s `samples`.
    #[track_caller]
    pub fn count(&self, fate: &str) -> u64 {
        self.info["samples"][fate].as_u64().unwrap()
    }

    pub fn select(&self, wanted: impl Fn(&Sample) -> bool) -> Vec<&Sample> {
        self.samples
            .iter()
            .filter(|sample| wanted(sample))
            .collect()
    }

    pub fn of_process(&self, name: &str) -> Vec<&Sample> {
        self.select(|sample| sample.process == name)
    }
}

/// The percentage of `samples` that are `right`. There must be `at_least` so many samples.
///
/// The first few that are not right are printed, for the test that then fails.
#[track_caller]
pub fn share(samples: &[&Sample], at_least: usize, right: impl Fn(&Sample) -> bool) -> f64 {
    assert!(
        samples.len() >= at_least,
        "{} samples, of {at_least} needed",
        samples.len()
    );
    let wrong: Vec<_> = samples.iter().filter(|sample| !right(sample)).collect();
    for sample in wrong.iter().take(5) {
        println!(
            "{} ({}): {}",
            sample.thread,
            sample.end,
            sample.symbols().join(" < ")
        );
    }
    100.0 * (1.0 - wrong.len() as f64 / samples.len() as f64)
}
