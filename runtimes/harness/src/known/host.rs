//! Samples a known script on the host.

use std::collections::HashSet;
use std::path::Path;
use std::process::{Command, Stdio};

use super::Known;
use super::judge::Tally;
use crate::capture::Capture;
use crate::live::Live;

/// For shares within 3 points: that is 4 standard deviations.
const SAMPLES: usize = 4500;
/// Captures of each case, spread over a run, so that they find code in each of its tiers.
const CAPTURED_AT: [usize; 4] = [1, 30, 200, 700];

impl Known {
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
