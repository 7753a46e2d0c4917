//! `vmprof top`.

mod screen;
mod transcript;
mod view;

use std::io::{self, IsTerminal, PipeReader, PipeWriter};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::{Args, Command, Id, value_parser};
use profile::Outcome;
use tracing::level_filters::LevelFilter;

use self::screen::Screen;
use self::transcript::Transcript;
use super::attach::attach_to;
use super::options::{SamplingOptions, VmOptions};
use crate::collect::{Event, Listener, WriteError, Writer};
use crate::messages::say;
use crate::session::{Attached, Session};

/// Run a command in a guest, and watch its hot functions and threads live
#[derive(Args)]
#[command(
    after_help = "Examples:\n  vmprof top --guest-user -- make -j2\n  sudo vmprof top --guest-user --attach 1234"
)]
#[command(mut_arg("command", |it| it.required_unless_present("attach")))]
pub struct Top {
    /// Watch a VM that is already running, as `vmprof attach` would record it
    #[arg(long, value_name = "PID", value_parser = value_parser!(i32).range(1..), conflicts_with_all = of_own_guests())]
    attach: Option<i32>,

    #[command(flatten)]
    sampling: SamplingOptions,

    #[command(flatten)]
    vm: VmOptions,
}

/// The options that only a guest that vmprof starts can have.
fn of_own_guests() -> Vec<Id> {
    let options = VmOptions::augment_args(Command::new(""));
    let ids = options.get_arguments().map(|it| it.get_id().clone());
    ids.filter(|id| !VmOptions::OF_ANY_GUEST.contains(&id.as_str()))
        .collect()
}

/// Records to the screen, until the user has seen enough.
struct Watcher {
    writer: Writer<PipeWriter>,
    waiting: Option<(PipeReader, Transcript)>,
    screen: Option<Screen>,
}

impl Watcher {
    fn new(
        writer: impl FnOnce(PipeWriter, String) -> Result<Writer<PipeWriter>, WriteError>,
        transcript: Transcript,
    ) -> Result<Self> {
        let (reader, sink) = io::pipe()?;
        Ok(Self {
            writer: writer(sink, "the screen".to_owned())?,
            waiting: Some((reader, transcript)),
            screen: None,
        })
    }

    fn finish(self, outcome: Outcome) -> Result<()> {
        let warnings: Vec<_> = self.writer.warnings().collect();
        self.writer.finish(outcome)?;
        drop(self.screen);
        warnings.iter().for_each(|warning| say(warning));
        Ok(())
    }
}

impl Listener for Watcher {
    fn hear(&mut self, event: Event) -> Result<()> {
        // Only now does the session catch signals, which would otherwise leave the terminal raw.
        if let Some((recording, transcript)) = self.waiting.take() {
            self.screen = Some(
                Screen::start(recording, transcript).context("cannot take over the terminal")?,
            );
        }
        self.writer.hear(event)
    }

    fn wants_stop(&mut self) -> bool {
        self.screen.as_ref().is_some_and(Screen::wants_stop)
    }
}

impl Top {
    pub fn run(self) -> Result<ExitCode> {
        let Self {
            attach,
            sampling,
            vm,
        } = self;
        ensure!(
            io::stdout().is_terminal(),
            "top needs a terminal; use `vmprof record`, then `vmprof report`"
        );
        ensure!(
            LevelFilter::current() == LevelFilter::OFF || !io::stderr().is_terminal(),
            "logs would garble the screen; send them elsewhere with `2>FILE`"
        );
        let transcript = Transcript::default();
        if let Some(pid) = attach {
            return watch_attached(attach_to(&vm.attached_to(pid), &sampling)?, transcript);
        }
        let (mut config, backend) = vm.configure(&sampling.events)?;
        config.measurement = sampling.measurement(&config, &backend.capabilities().sources)?;
        config.measurement.capture = Some(transcript.capture());
        let session = Session::prepare(&config, &*backend)?;

        let mut watcher = Watcher::new(|sink, name| session.writer(sink, name), transcript)?;
        let conclusion = session.run(&mut watcher)?;
        watcher.finish(conclusion.outcome.clone())?;
        Ok(conclusion.announce())
    }
}

fn watch_attached(attached: Attached, transcript: Transcript) -> Result<ExitCode> {
    let mut watcher = Watcher::new(|sink, name| attached.writer(sink, name), transcript)?;
    let finished = attached.run(&mut watcher)?;
    watcher.finish(finished.outcome)?;
    finished.reason.into_iter().for_each(say);
    finished.failure.map_or(Ok(ExitCode::SUCCESS), Err)
}
