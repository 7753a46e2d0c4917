//! Chooses which log lines to show, and writes them to stderr.

use std::io::{self, IsTerminal, Write};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::{self, format::Writer, time::FormatTime};
use tracing_subscriber::prelude::*;

const VARIABLE: &str = "VMPROF_LOG";
const PARTS: [&str; 6] = [
    "vmprof",
    "emulated_host",
    "file_server",
    "network",
    "engine",
    "agent",
];

pub fn start(verbose: u8) -> Result<()> {
    let setting = std::env::var_os(VARIABLE).unwrap_or_default();
    let filter = filter(verbose, &setting.to_string_lossy())
        .with_context(|| format!("cannot use {VARIABLE}"))?;
    let lines = fmt::layer()
        .with_timer(Uptime(Instant::now()))
        .with_writer(|| Stderr)
        .log_internal_errors(false);
    Ok(tracing_subscriber::registry()
        .with(lines.with_filter(filter))
        .try_init()?)
}

/// `setting` is a list of `LEVEL` and `PART=LEVEL`. `-v` overrides the bare level.
fn filter(verbose: u8, setting: &str) -> Result<Targets> {
    let mut filter = Targets::new();
    let setting = setting.to_lowercase().replace('-', "_");
    for entry in setting.split(',').filter(|entry| !entry.trim().is_empty()) {
        let (part, level) = entry.split_once('=').unzip();
        let level: LevelFilter = (level.unwrap_or(entry).trim().parse().ok())
            .with_context(|| format!("{entry:?} has no level; write info, debug, trace or off, as in `info,agent=off`"))?;
        filter = match part.map(str::trim) {
            None => filter.with_default(level),
            Some(part) => {
                let is_known = PARTS.iter().any(|it| part.split("::").next() == Some(it));
                ensure!(
                    is_known,
                    "there is no part {part:?}; name one of {}",
                    PARTS.join(", ")
                );
                filter.with_target(part, level)
            }
        };
    }
    Ok(match verbose {
        0 => filter,
        1 => filter.with_default(LevelFilter::INFO),
        2 => filter.with_default(LevelFilter::DEBUG),
        _ => filter.with_default(LevelFilter::TRACE),
    })
}

struct Uptime(Instant);

impl FormatTime for Uptime {
    fn format_time(&self, out: &mut Writer<'_>) -> std::fmt::Result {
        write!(out, "{:8.3}s", self.0.elapsed().as_secs_f64())
    }
}

/// Returns the carriage too, since a terminal is in raw mode while a command has it.
struct Stderr;

impl Write for Stderr {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let mut stderr = io::stderr();
        let end: &[u8] = if stderr.is_terminal() { b"\r" } else { b"" };
        stderr.write_all(&[line, end].concat()).map(|()| line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use tracing::Level;

    use super::*;

    fn shown(verbose: u8, setting: &str) -> [bool; 3] {
        let filter = filter(verbose, setting).unwrap();
        let lines = [
            ("vmprof::session", Level::INFO),
            ("agent", Level::INFO),
            ("file_server::server", Level::DEBUG),
        ];
        lines.map(|(target, level)| filter.would_enable(target, &level))
    }

    #[test]
    fn parts_and_levels_are_chosen_as_people_type_them() {
        assert_eq!(shown(0, ""), [false; 3]);
        assert_eq!(shown(1, ""), [true, true, false]);
        assert_eq!(shown(2, "off"), [true; 3]);
        assert_eq!(shown(1, "agent=off"), [true, false, false]);
        assert_eq!(shown(0, " Info, File-Server = DEBUG,\r"), [true; 3]);
        for setting in ["verbose", "agent", "agents=info", "agent=loud"] {
            assert!(filter(0, setting).is_err(), "{setting}");
        }
    }
}
