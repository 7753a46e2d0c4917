//! Scripts whose profile is known. Each splits its time between a plain call, a callback through C and a deep
//! recursion, all of which end in one function that spins.

pub mod java;
pub mod javascript;
mod judge;
pub mod python;
pub mod ruby;

use std::collections::HashSet;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

pub use judge::Tally;

use crate::capture::Capture;
use crate::live::Live;

/// For shares within 3 points: that is 4 standard deviations.
pub const SAMPLES: usize = 4500;
/// Captures of each case, spread over a run, so that they find code in each of its tiers.
const CAPTURED_AT: [usize; 4] = [1, 30, 200, 700];

pub struct Known {
    /// In `tests/workloads/scripts/`.
    pub script: &'static str,
    pub cases: Vec<Case>,
    /// Builds whatever the script needs beside its copy in a folder. It is given the runtime's `bin`, that
    /// folder and the runtime's options, and returns the command, which takes a number of rounds.
    pub prepare: fn(&Path, &Path, &[&str]) -> Vec<String>,
}

pub struct Case {
    pub name: &'static str,
    pub percent: f64,
    /// From the leaf up. The runtime's own frames may follow.
    pub frames: Vec<Expected>,
}

#[derive(Clone)]
pub struct Expected {
    pub function: &'static str,
    /// In the script. `None` for a function that is elsewhere.
    pub lines: Option<RangeInclusive<u32>>,
}

pub fn workload(name: &str) -> PathBuf {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    root.join("tests/workloads/scripts").join(name)
}

fn command(interpreter: &Path, options: &[&str], script: &Path) -> Vec<String> {
    let [interpreter, script] = [interpreter, script].map(|it| it.to_str().unwrap());
    let words = [&[interpreter], options, &[script]].concat();
    words.into_iter().map(String::from).collect()
}

/// Finds lines by what they say.
pub struct Source(String);

impl Source {
    pub fn read(script: &str) -> Self {
        Self(std::fs::read_to_string(workload(script)).unwrap())
    }

    fn line(&self, text: &str) -> u32 {
        let found = (1..)
            .zip(self.0.lines())
            .filter(|(_, it)| it.contains(text));
        let [(line, _)] = found.collect::<Vec<_>>()[..] else {
            panic!("exactly one line must say {text:?}")
        };
        line
    }

    pub fn at(&self, function: &'static str, text: &str) -> Expected {
        self.between(function, text, text)
    }

    pub fn between(&self, function: &'static str, first: &str, last: &str) -> Expected {
        let lines = Some(self.line(first)..=self.line(last));
        Expected { function, lines }
    }
}

pub fn elsewhere(function: &'static str) -> Expected {
    let lines = None;
    Expected { function, lines }
}

impl Known {
    /// Puts the script in `folder`, and returns the command that runs it.
    pub fn command(&self, bin: &Path, folder: &Path, options: &[&str], rounds: u64) -> Vec<String> {
        std::fs::copy(workload(self.script), folder.join(self.script)).unwrap();
        let mut command = (self.prepare)(bin, folder, options);
        command.push(rounds.to_string());
        command
    }

    /// Samples the script on the host, from its first spin on, and checks its profile. With
    /// `VMPROF_CAPTURE` set, some of the walks are stored under `name`.
    pub fn check_on_host(&self, name: &str, bin: &Path, options: &[&str]) {
        let folder = tempfile::tempdir().unwrap();
        let command = self.command(bin, folder.path(), options, 1_000_000_000);
        let mut live = Live::start(
            Command::new(&command[0])
                .args(&command[1..])
                .stdout(Stdio::null()),
        );
        let (mut tally, mut walks, mut worker) = (Tally::new(self), Vec::new(), None);
        let (mut shown, mut looks) = (HashSet::new(), 0);
        // On a busy machine samples come in bursts, and often where a compiler is woken, so more are needed.
        while tally.samples() < SAMPLES || tally.is_near_limit() && tally.samples() < 5 * SAMPLES {
            let is_running = live.sample(|stop| {
                if worker.is_none() && self.is_spinning(&stop.stack) {
                    worker = Some(stop.tid);
                }
                match (worker == Some(stop.tid)).then(|| tally.add(&stop.stack)) {
                    Some(Some(count)) if CAPTURED_AT.contains(&count) => walks.push(stop.capture()),
                    Some(None) if shown.len() < 3 && shown.insert(stop.stack.to_string()) => {
                        println!("{name}, a stack that is not known:\n{}", stop.describe());
                    }
                    _ => {}
                }
            });
            looks += 1;
            assert!(is_running, "{name}: the script has ended");
            assert!(
                worker.is_some() || looks < 10 * SAMPLES,
                "{name}: no stack shows the script"
            );
        }
        tally.check(name);
        if std::env::var_os("VMPROF_CAPTURE").is_some() {
            let (module, runtime) = live.runtimes().next().unwrap();
            let runtime = runtime.clone().into();
            let capture = Capture {
                module,
                runtime,
                walks,
            };
            capture.store(name);
        }
    }
}
