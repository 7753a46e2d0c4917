//! The subcommands that describe and prepare this host, and run no guest.

mod doctor;
mod image;
mod list;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Subcommand;

#[derive(Subcommand)]
pub enum Setup {
    Doctor(doctor::Doctor),
    List(list::List),
    Image(image::Image),
}

impl Setup {
    pub fn run(self) -> Result<ExitCode> {
        match self {
            Self::Doctor(doctor) => doctor.run(),
            Self::List(list) => list.run(),
            Self::Image(image) => image.run(),
        }
    }
}

/// A reader that has gone is no failure.
fn print(text: &str) -> Result<ExitCode> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(error).context("cannot write to stdout")
        }
        _ => Ok(ExitCode::SUCCESS),
    }
}
