//! `vmprof run`.

use std::process::ExitCode;

use anyhow::Result;
use clap::Args;

use super::options::VmOptions;
use crate::session::Session;

/// Run a command in a guest, without profiling it
#[derive(Args)]
#[command(
    after_help = "Example:\n  vmprof run --kernel 6.1 --vcpus 2 -- perf stat -e cycles sleep 1"
)]
pub struct Run {
    #[command(flatten)]
    vm: VmOptions,
}

impl Run {
    pub fn run(self) -> Result<ExitCode> {
        let (config, backend) = self.vm.configure(&[])?;
        Ok(Session::prepare(&config, &*backend)?
            .run(&mut ())?
            .announce())
    }
}
