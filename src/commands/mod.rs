//! The subcommands.

mod record;
mod run;
mod setup;
mod stat;
mod top;

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Subcommand};
use clap_complete::Shell;

#[derive(Subcommand)]
pub enum Command {
    Record(record::Record),
    Run(run::Run),
    Stat(stat::Stat),
    Top(top::Top),
    #[command(flatten)]
    Read(crate::read::Command),
    #[command(flatten)]
    Setup(setup::Setup),
    /// Print a shell's completion script
    #[command(
        after_help = "Example:\n  vmprof completions bash > ~/.local/share/bash-completion/completions/vmprof"
    )]
    Completions {
        #[arg(ignore_case = true)]
        shell: Shell,
    },
}

/// Whether the subcommand with this name passes on a command's exit status.
pub fn runs_a_guest(name: Option<OsString>) -> bool {
    name.is_some_and(|name| {
        ["run", "record", "stat", "top"]
            .iter()
            .any(|guest| name == *guest)
    })
}

impl Command {
    pub fn run(self) -> Result<ExitCode> {
        match self {
            Self::Record(record) => record.run(),
            Self::Run(run) => run.run(),
            Self::Top(top) => top.run(),
            Self::Stat(stat) => stat.run(),
            Self::Read(command) => crate::read::run(command),
            Self::Setup(setup) => setup.run(),
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut crate::Cli::command(), "vmprof", &mut script);
                // Only a reader that has gone can fail this.
                let _ = std::io::Write::write_all(&mut std::io::stdout(), &script);
                Ok(ExitCode::SUCCESS)
            }
        }
    }
}
