//! `vmprof record`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::Args;

use crate::options::{SamplingOptions, VmOptions};
use crate::recording::{self, OutputPath, Writer};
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
        let mut measurement = sampling.measurement(&vm)?;
        let output = OutputPath::check(&output, vm.command.first().map(OsString::as_os_str))?;
        measurement.outputs = vec![output.0.clone(), output.old()];
        let session = Session::prepare(&vm, measurement)?;

        let header = recording::header(&session, &vm, &sampling.events()?);
        let name = output.0.display().to_string();
        let mut writer = Writer::new(output.create()?, name, &header, &session)?;
        let outcome = session.run(&mut writer)?;
        let status = outcome.announce();
        match writer.finish(&outcome) {
            // A failure to write has been reported as what ended the run.
            Err(error) if outcome.report == Some(format!("{error:#}")) => {}
            other => other?,
        }
        Ok(status)
    }
}
