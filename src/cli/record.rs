//! `vmprof record`.

use std::ffi::OsString;
use std::fs::{self, File, Metadata};
use std::io::BufReader;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use indicatif::HumanBytes;
use profile::Tally;
use profile::text::command_line;

use super::options::{SamplingOptions, VmOptions};
use super::read::ask_servers;
use crate::collect::{OutputPath, WriteError};
use crate::messages::say;
use crate::session::Session;

/// Run a command in a guest, and record its profile
#[derive(Args)]
#[command(after_help = "Example:\n  vmprof record --guest-user -- python3 script.py")]
pub struct Record {
    /// The recording. %c is the command's name, and an earlier file is kept as FILE.old
    #[arg(short, long, value_name = "FILE", default_value = "vmprof.data")]
    output: PathBuf,

    #[command(flatten)]
    sampling: SamplingOptions,

    #[command(flatten)]
    vm: VmOptions,
}

impl Record {
    pub fn run(self) -> Result<ExitCode> {
        let Self {
            output,
            sampling,
            vm,
        } = self;
        let (mut config, backend) = vm.configure(&sampling.events)?;
        config.measurement = sampling.measurement(&config, &backend.capabilities().sources)?;
        sampling.count_regions_exactly(&mut config, backend.capabilities());
        let output = OutputPath::check(&output, config.command.first().map(OsString::as_os_str))?;
        config.measurement.outputs = vec![output.0.clone(), output.old()];
        let session = Session::prepare(&config, &*backend)?;

        let simulation = session.simulation().cloned();
        let mut writer = session.writer(output.create()?, output.0.display().to_string())?;
        let conclusion = session.run(&mut writer)?;
        let status = conclusion.announce();
        (simulation.iter())
            .for_each(|it| say(&format!("counts are simulated, with caches {}", it.cache)));
        writer.warnings().for_each(|warning| say(&warning));
        let was_interrupted = conclusion.outcome.interrupted;
        match writer.finish(conclusion.outcome) {
            Ok(()) => {
                if !was_interrupted && let Err(error) = ask_servers(&output.0) {
                    say(&format!(
                        "warning: the recording has no names from debuginfod: {error:#}"
                    ));
                }
                summarize(&output.0, conclusion.report.is_some());
            }
            // It has been reported as what ended the run.
            Err(_) if conclusion.failure.is_some_and(|it| it.is::<WriteError>()) => {}
            Err(error) => return Err(error.into()),
        }
        Ok(status)
    }
}

/// Says what was written and what to type next. A pipe or a device cannot be read back.
fn summarize(path: &Path, failed: bool) {
    let Some(size) = fs::metadata(path)
        .ok()
        .filter(Metadata::is_file)
        .map(|file| file.len())
    else {
        return;
    };
    let Some(tally) = File::open(path)
        .ok()
        .and_then(|file| Tally::read(BufReader::new(file)).ok())
    else {
        return;
    };
    let name = command_line(&[path.display().to_string()]);
    say(&format!(
        "wrote {name} ({}); samples: {tally}",
        HumanBytes(size)
    ));
    let input = if path == Path::new("vmprof.data") {
        String::new()
    } else {
        format!(" -i {name}")
    };
    if tally.written > 0 {
        say(&format!("next: vmprof report{input}"));
    } else if !failed {
        say("nothing was sampled; run for longer, or raise the rate with -F");
    }
}
