//! `vmprof top`.

mod screen;
mod transcript;
mod view;

use std::io::{self, IsTerminal, PipeReader, PipeWriter};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::Args;
use tracing::level_filters::LevelFilter;

use self::screen::Screen;
use self::transcript::Transcript;
use super::options::{SamplingOptions, VmOptions};
use crate::collect::{Event, Listener, Writer};
use crate::session::Session;

/// Run a command in a guest, and watch its hot functions and threads live
#[derive(Args)]
#[command(after_help = "Example:\n  vmprof top --guest-user -- make -j2")]
pub struct Top {
    #[command(flatten)]
    sampling: SamplingOptions,

    #[command(flatten)]
    vm: VmOptions,
}

/// Records to the screen, until the user has seen enough.
struct Watcher {
    writer: Writer<PipeWriter>,
    waiting: Option<(PipeReader, Transcript)>,
    screen: Option<Screen>,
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
        let Self { sampling, vm } = self;
        ensure!(
            io::stdout().is_terminal(),
            "top needs a terminal; use `vmprof record`, then `vmprof report`"
        );
        ensure!(
            LevelFilter::current() == LevelFilter::OFF || !io::stderr().is_terminal(),
            "logs would garble the screen; send them elsewhere with `2>FILE`"
        );
        let transcript = Transcript::default();
        let (mut config, backend) = vm.configure(&sampling.events)?;
        config.measurement = sampling.measurement(&config, &backend.capabilities().sources)?;
        config.measurement.capture = Some(transcript.capture());
        let session = Session::prepare(&config, &*backend)?;

        let (reader, sink) = io::pipe()?;
        let writer = session.writer(sink, "the screen".to_owned())?;
        let mut watcher = Watcher {
            writer,
            waiting: Some((reader, transcript)),
            screen: None,
        };
        let conclusion = session.run(&mut watcher)?;
        let warnings: Vec<_> = watcher.writer.warnings().collect();
        watcher.writer.finish(conclusion.outcome.clone())?;
        drop(watcher.screen);
        warnings
            .iter()
            .for_each(|warning| crate::messages::say(warning));
        Ok(conclusion.announce())
    }
}
