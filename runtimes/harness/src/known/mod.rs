//! Scripts whose profile is known. Each splits its time between a plain call, a callback through C and a deep
//! recursion, all of which end in one function that spins.

mod host;
pub mod java;
pub mod javascript;
mod judge;
pub mod python;
pub mod ruby;

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

pub use judge::Tally;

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

/// The three cases of a script, each with its frames from the caller of `spin` up to `main`.
struct Split<'a> {
    spin: Expected,
    plain: &'a [Expected],
    callback: &'a [Expected],
    /// These two are names of functions.
    descend: &'static str,
    main: &'static str,
    /// What the script has above `main`.
    outer: &'a [Expected],
}

impl Split<'_> {
    fn cases(&self, source: &Source) -> Vec<Case> {
        let mut deep = vec![source.at(self.descend, "spin(2 *")];
        deep.resize(101, source.at(self.descend, "descend(depth - 1)"));
        deep.push(source.at(self.main, "descend(100)"));
        let case = |name, percent, inner| Case {
            name,
            percent,
            frames: [std::slice::from_ref(&self.spin), inner, self.outer].concat(),
        };
        vec![
            case("plain", 50.0, self.plain),
            case("callback", 30.0, self.callback),
            case("deep", 20.0, &deep),
        ]
    }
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
}
