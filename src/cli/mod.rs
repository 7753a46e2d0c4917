//! Options and subcommands. Those that run a guest make a `RunConfig` of theirs.

mod attach;
mod logging;
mod names;
mod options;
mod perf_habits;
mod read;
mod record;
mod run;
mod setup;
mod stat;
mod stdout;
mod top;
mod usage;
mod written;

use std::process::ExitCode;

use agent::protocol::FAILURE;
use anyhow::Result;
use clap::{ArgAction, CommandFactory, Parser, Subcommand};
use clap_complete::Shell;

use crate::limits;
use crate::messages::say;

/// Profiles a Linux guest from the hypervisor's side: whole stacks, with no PMU and no frame
/// pointers
#[derive(Parser)]
#[command(version, max_term_width = 100)]
#[command(after_help = "Example:\n  vmprof record --guest-user -- xz -k big.tar\n  vmprof report")]
struct Cli {
    /// Log each step to stderr; -vv adds details, and -vvv every call. VMPROF_LOG chooses by part
    #[arg(short, long, global = true, action = ArgAction::Count, help_heading = "Logs")]
    verbose: u8,

    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Record(record::Record),
    Attach(attach::Attach),
    Run(run::Run),
    Stat(stat::Stat),
    Top(top::Top),
    #[command(flatten)]
    Read(read::Command),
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

pub fn main() -> ExitCode {
    // These pass on a command's exit status, for which 1 or 2 could be mistaken.
    let mut words = std::env::args_os().skip(1);
    let subcommand = words.find(|word| !word.as_encoded_bytes().starts_with(b"-"));
    let runs_a_guest = subcommand
        .as_ref()
        .is_some_and(|name| ["run", "record", "stat", "top"].iter().any(|it| name == it));
    let Cli { verbose, command } =
        match Cli::try_parse().map_err(|it| perf_habits::explained(it, subcommand.as_deref())) {
            Ok(cli) => cli,
            Err(error) if error.use_stderr() && runs_a_guest => {
                let _ = error.print();
                return FAILURE.into();
            }
            Err(error) => error.exit(),
        };
    let outcome = logging::start(verbose).and_then(|()| {
        limits::make_the_most_of()?;
        command.run()
    });
    outcome.unwrap_or_else(|error| {
        if let Some(usage) = error.downcast_ref::<clap::Error>() {
            usage.exit();
        }
        say(&limits::explained(format!("{error:#}")));
        if runs_a_guest {
            FAILURE.into()
        } else {
            ExitCode::FAILURE
        }
    })
}

impl Command {
    fn run(self) -> Result<ExitCode> {
        match self {
            Self::Record(record) => record.run(),
            Self::Attach(attach) => attach.run(),
            Self::Run(run) => run.run(),
            Self::Top(top) => top.run(),
            Self::Stat(stat) => stat.run(),
            Self::Read(command) => read::run(command),
            Self::Setup(setup) => setup.run(),
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "vmprof", &mut script);
                // Only a reader that has gone can fail this.
                let _ = std::io::Write::write_all(&mut std::io::stdout(), &script);
                Ok(ExitCode::SUCCESS)
            }
        }
    }
}
