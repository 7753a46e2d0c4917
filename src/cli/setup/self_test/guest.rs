//! Runs the self-test's workloads, each under another vmprof, so that one's failure is only a result.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::{self, File, Permissions};
use std::io::BufReader;
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};

use agent::protocol::self_test::COMMAND;
use anyhow::{Context, Result, ensure};
use profile::{Format, Info, Recording};
use serde::Deserialize;
use serde_json::Value;
use tempfile::TempDir;

use crate::embedded;
use crate::messages::say;

const OUTPUT: &str = "output";

#[derive(Deserialize)]
pub struct Frame {
    pub symbol: Option<String>,
    pub kernel: bool,
}

#[derive(Deserialize)]
pub struct Sample {
    pub cpu: u16,
    pub event: String,
    pub weight: u64,
    pub end: String,
    /// Leaf first.
    pub frames: Vec<Frame>,
}

pub struct Run {
    /// What the workload measured itself.
    pub said: HashMap<String, f64>,
    /// The JSON of `info`, or of `stat`.
    pub report: Value,
    pub samples: Vec<Sample>,
}

pub struct Guest {
    options: Vec<OsString>,
    /// It is also the guest's root, so nothing of this distribution is needed.
    folder: TempDir,
}

impl Guest {
    pub fn new(options: Vec<OsString>) -> Result<Self> {
        let make = || {
            let folder = TempDir::with_prefix("vmprof-")?;
            let program = folder.path().join(COMMAND);
            fs::write(&program, embedded::AGENT)?;
            fs::set_permissions(program, Permissions::from_mode(0o755)).map(|()| folder)
        };
        let folder = make().context("cannot make a temporary folder; set TMPDIR")?;
        Ok(Self { options, folder })
    }

    pub fn record(&self, what: &str, sampling: &[&str], workload: &str) -> Result<Run> {
        let said = self.run(what, &[&["record"], sampling].concat(), workload)?;
        let recording = Recording::read(BufReader::new(self.output()?))?;
        let mut lines = Vec::new();
        Format::Jsonl.write(&recording, &mut lines)?;
        let samples = serde_json::Deserializer::from_slice(&lines).into_iter();
        Ok(Run {
            said,
            report: serde_json::to_value(Info::new(&recording))?,
            samples: samples.collect::<Result<_, _>>()?,
        })
    }

    pub fn stat(&self, events: &str) -> Result<Run> {
        Ok(Run {
            said: self.run("counting", &["stat", "--json", "-e", events], "count")?,
            report: serde_json::from_reader(self.output()?)?,
            samples: Vec::new(),
        })
    }

    fn output(&self) -> Result<File> {
        Ok(File::open(self.folder.path().join(OUTPUT))?)
    }

    fn run(&self, what: &str, arguments: &[&str], workload: &str) -> Result<HashMap<String, f64>> {
        say(&format!("testing {what}"));
        let mut vmprof = Command::new("/proc/self/exe");
        vmprof
            .args(arguments)
            .args(&self.options)
            .stdin(Stdio::null());
        vmprof.args(["--vcpus", "2", "--memory", "256M", "--timeout", "2m"]);
        vmprof.arg("--root").arg(self.folder.path());
        vmprof.arg("-o").arg(self.folder.path().join(OUTPUT));
        let ran = (vmprof.args([&format!("/{COMMAND}"), workload]).output())
            .context("cannot start vmprof")?;
        if !ran.status.success() {
            // It may hold stacks and a console's last lines, which are too long for a finding.
            eprint!("{}", String::from_utf8_lossy(&ran.stderr));
        }
        ensure!(
            ran.status.success(),
            "{what} ended with {}; its messages are above",
            ran.status
        );
        let pair = |line: &str| {
            let (name, number) = line.split_once(' ')?;
            Some((name.to_owned(), number.parse().ok()?))
        };
        Ok(String::from_utf8_lossy(&ran.stdout)
            .lines()
            .filter_map(pair)
            .collect())
    }
}
