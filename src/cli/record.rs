//! `vmprof record`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Args;

use super::options::{SamplingOptions, VmOptions};
use super::read::{ServeArgs, Viewer};
use super::written::{add_late_names, summarize};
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
                if !was_interrupted {
                    add_late_names(&output.0);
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
