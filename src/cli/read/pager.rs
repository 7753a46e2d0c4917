//! Long text on a terminal goes through the user's pager.

use std::env;
use std::io::{self, IsTerminal};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};
use signal_hook::consts::SIGINT;

use super::output::{Out, buffered, to_stdout};

#[derive(clap::Args, Debug)]
pub struct PagerArgs {
    /// Print straight to the terminal, and not through $PAGER or less
    #[arg(long)]
    no_pager: bool,
}

/// `None` if the user wants none, or has not named one and lacks `less`.
fn start_pager() -> Option<Child> {
    let mut command = match env::var_os("PAGER") {
        Some(pager) if pager.is_empty() => return None,
        Some(pager) => {
            let mut shell = Command::new("sh");
            shell.arg("-c").arg(pager);
            shell
        }
        None => Command::new("less"),
    };
    // Leave at once if it all fits, show colours, and leave the text on the screen.
    let options = env::var_os("LESS").unwrap_or_default();
    let options = format!("-FRX {}", options.to_string_lossy());
    command
        .env("LESS", options)
        .stdin(Stdio::piped())
        .spawn()
        .ok()
}

impl PagerArgs {
    pub fn show(&self, write: impl FnOnce(&mut Out<'_>) -> io::Result<()>) -> Result<()> {
        // A CI job may have a terminal, with nobody at it.
        let has_reader = io::stdout().is_terminal()
            && io::stdin().is_terminal()
            && env::var_os("TERM").is_some_and(|term| term != "dumb")
            && env::var_os("CI").is_none();
        let Some(mut pager) = (has_reader && !self.no_pager).then(start_pager).flatten() else {
            return to_stdout(write);
        };
        // Ctrl-C is the pager's. If it ended vmprof, the shell would take the terminal from it.
        signal_hook::flag::register(SIGINT, Default::default())?;
        let written = (pager.stdin.take()).map_or(Ok(()), |mut pipe| buffered(&mut pipe, write));
        let status = pager.wait()?;
        ensure!(
            !matches!(status.code(), Some(126 | 127)),
            "cannot run $PAGER; mend it, or add --no-pager"
        );
        written.context("cannot write to the pager")
    }
}
