//! `vmprof filter` and `vmprof symbolize`, which copy a recording with less or with more.

use std::fs::{self, File};
use std::io::{self, BufReader, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use profile::text::{counted, printable};
use profile::{Gain, Lack, OpenError, Recording};

use super::input::{Choice, SymfsArgs, open, warn_unless_whole};
use super::output;
use super::selectors::SelectorArgs;
use crate::cli::names::NameSources;
use crate::cli::usage::usage_error;
use crate::messages::say;

#[derive(clap::Args, Debug)]
pub struct CopyArgs {
    /// The recording to read, and the one to write
    #[arg(value_names = ["IN", "OUT"], num_args = 1..=2, required = true)]
    files: Vec<PathBuf>,
    /// The same as IN
    #[arg(short, long, value_name = "FILE")]
    input: Option<PathBuf>,
    #[command(flatten)]
    symfs: SymfsArgs,
}

#[derive(clap::Args, Debug)]
pub struct FilterArgs {
    #[command(flatten)]
    files: CopyArgs,
    #[command(flatten)]
    selectors: SelectorArgs,
}

struct Files {
    input: PathBuf,
    output: PathBuf,
    symfs: SymfsArgs,
}

impl CopyArgs {
    fn files(self) -> Result<Files> {
        let files: Vec<_> = self.input.into_iter().chain(self.files).collect();
        let [input, output] = files.try_into().map_err(|_| {
            usage_error("name two recordings: the one to read, and then the one to write")
        })?;
        let symfs = self.symfs;
        Ok(Files {
            input,
            output,
            symfs,
        })
    }
}

impl Files {
    /// The input's bytes. They are kept as they are read, so that what is no recording is refused at once.
    fn read(&self) -> Result<(Recording, Vec<u8>)> {
        output::protect(&[&self.input], Some(&self.output))?;
        output::refuse_binary_on_terminal(Some(&self.output))?;
        let mut input = Kept {
            input: open(&self.input)?,
            bytes: Vec::new(),
        };
        let recording = Recording::read(&mut input);
        let recording =
            recording.with_context(|| format!("cannot read {}", self.input.display()))?;
        Ok((recording, input.bytes))
    }
}

pub fn filter(FilterArgs { files, selectors }: FilterArgs) -> Result<()> {
    let files = files.files()?;
    let choice = Choice {
        selectors: selectors.into(),
        ..Choice::of_all(&files.symfs.folders)?
    };
    let (mut recording, mut bytes) = files.read()?;
    warn_unless_whole(&recording, &files.input);
    if choice.names.roots_for(Lack::Names).is_some() {
        let (named, gains) = with_names(&bytes[..], &choice.names)?;
        if !gains.is_empty() {
            (recording, bytes) = (Recording::read(&named[..])?, named);
        }
    }
    choice.narrow(&mut recording, &files.input);
    output::to(Some(&files.output), |out| {
        profile::filter(&bytes, &choice.selectors, out).map_err(|error| match error {
            OpenError::Io(error) => error,
            other => io::Error::other(other),
        })
    })?;
    say(&format!(
        "wrote {} to {}",
        counted(recording.sample_count(), "sample"),
        files.output.display()
    ));
    Ok(())
}

pub fn symbolize(files: CopyArgs) -> Result<()> {
    let files = files.files()?;
    let names = NameSources::everywhere(&files.symfs.folders)?;
    let (recording, bytes) = files.read()?;
    warn_unless_whole(&recording, &files.input);
    let (named, gains) = with_names(&bytes[..], &names)?;
    output::to(Some(&files.output), |out| out.write_all(&named))?;
    tell(&gains);
    let advice = match gains.is_empty() {
        true => {
            ", with nothing new: give --symfs a folder with files of the same builds, or set DEBUGINFOD_URLS"
        }
        false => "",
    };
    say(&format!("wrote {}{advice}", files.output.display()));
    Ok(())
}

/// Adds to a recording that has just been made what debuginfod servers know, if any is set.
pub fn ask_servers(path: &Path) -> Result<()> {
    let names = NameSources::new(&[], Lack::Lines)?;
    if names.has_servers() && path.is_file() {
        let (named, gains) = with_names(BufReader::new(File::open(path)?), &names)?;
        if !gains.is_empty() {
            output::to(Some(&fs::canonicalize(path)?), |out| out.write_all(&named))?;
            tell(&gains);
        }
    }
    Ok(())
}

/// In memory, so that a download that is interrupted leaves no file behind.
fn with_names(input: impl Read, names: &NameSources) -> Result<(Vec<u8>, Vec<Gain>)> {
    let mut named = Vec::new();
    let gains = profile::symbolize(input, |lack| names.roots_for(lack), &mut named)?;
    Ok((named, gains))
}

fn tell(gains: &[Gain]) {
    for gain in gains {
        let what = match gain.named {
            0 => format!("lines for {}", counted(gain.detailed, "location")),
            named => format!("names for {}", counted(named, "location")),
        };
        say(&format!("found {what} in {}", printable(&gain.module)));
    }
}

struct Kept<R> {
    input: R,
    bytes: Vec<u8>,
}

impl<R: Read> Read for Kept<R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let length = self.input.read(into)?;
        self.bytes.extend_from_slice(&into[..length]);
        Ok(length)
    }
}
