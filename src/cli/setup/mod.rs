//! The subcommands that describe and prepare this host.

mod doctor;
mod image;
mod list;
mod self_test;

use std::process::ExitCode;

use anyhow::Result;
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
