//! `vmprof record`.

use std::ffi::OsString;
use std::fs::{self, File, Metadata};
use std::io::BufReader;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Args;
use indicatif::HumanBytes;
use profile::Tally;
use profile::text::command_line;

use super::options::{SamplingOptions, VmOptions};
use super::read::{ServeArgs, Viewer, ask_servers};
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

    /// Then show the recording in a web browser, as `vmprof view` does
    #[arg(long)]
    view: bool,

    #[command(flatten)]
    serving: ServeArgs,

    #[command(flatten)]
    sampling: SamplingOptions,

    #[command(flatten)]
    vm: VmOptions,
}

impl Record {
    pub fn run(self) -> Result<ExitCode> {
        let Self {
            output,
            view,
            serving,
            sampling,
            vm,
        } = self;
        ensure!(
            view || !serving.is_given(),
            "--port and --no-open are for the viewer; add --view"
        );
        // A port in use is better heard of before the run.
        let viewer = view.then(|| Viewer::bind(&serving)).transpose()?;
        let (mut config, backend) = vm.configure(&sampling.events)?;
        config.measurement = sampling.measurement(&config, &backend.capabilities().sources)?;
        sampling.count_regions_exactly(&mut config, backend.capabilities());
        let output = OutputPath::check(&output, config.command.first().map(OsString::as_os_str))?;
        ensure!(
            !(view && output.is_special()),
            "--view reads the recording back; give -o a regular file"
        );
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
                let advice = match config
                    .measurement
                    .events
                    .iter()
                    .any(|it| it.on_host().is_some())
                {
                    true => "nothing was sampled; run for longer, or raise the rate with -F",
                    false => {
                        "nothing was sampled; `vmprof stat` with the same -e counts whether the event occurs at all"
                    }
                };
                let has_samples = summarize(&output.0, conclusion.report.is_some(), view, advice);
                if let Some(viewer) = viewer.filter(|_| has_samples && !conclusion.was_told_to_quit)
                {
                    viewer.show_after_run(&output.0, sampling.symfs(), conclusion.signals)?;
                }
            }
            // It has been reported as what ended the run.
            Err(_) if conclusion.failure.is_some_and(|it| it.is::<WriteError>()) => {}
            Err(error) => return Err(error.into()),
        }
        Ok(status)
    }
}

/// Says what was written and what to type next, and returns whether it has samples. A pipe or a
/// device cannot be read back.
fn summarize(path: &Path, failed: bool, will_be_shown: bool, advice_for_none: &str) -> bool {
    let Some(size) = fs::metadata(path)
        .ok()
        .filter(Metadata::is_file)
        .map(|file| file.len())
    else {
        return false;
    };
    let Some(tally) = File::open(path)
        .ok()
        .and_then(|file| Tally::read(BufReader::new(file)).ok())
    else {
        return false;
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
    if tally.written > 0 && !will_be_shown {
        say(&format!("next: vmprof report{input}"));
    } else if tally.written == 0 && !failed {
        say(advice_for_none);
    }
    tally.written > 0
}
