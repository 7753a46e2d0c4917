//! Where a command's result goes: standard output, or a file that is replaced only when whole.

use std::fmt::Display;
use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter, IsTerminal, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use profile::Style;

pub type Out<'a> = BufWriter<&'a mut dyn Write>;

pub fn warn(message: impl Display) {
    crate::messages::say(&format!("warning: {message}"));
}

/// The file that `-o` names, unless it means standard output.
pub fn named_file(path: Option<&Path>) -> Option<&Path> {
    path.filter(|&path| path != Path::new("-"))
}

/// What follows the last dot in the name of `-o`'s file, in lower case.
pub fn extension(path: Option<&Path>) -> String {
    let extension = path.and_then(Path::extension).unwrap_or_default();
    extension.to_string_lossy().to_lowercase()
}

/// What standard output can show.
pub fn terminal_style() -> Style {
    if !io::stdout().is_terminal() {
        return Style::default();
    }
    let set = |name| std::env::var_os(name).filter(|value| !value.is_empty());
    let columns = ratatui::crossterm::terminal::size()
        .ok()
        .map(|(columns, _)| usize::from(columns));
    Style {
        width: columns.filter(|&columns| columns > 0),
        color: set("NO_COLOR").is_none() && set("TERM").is_none_or(|term| term != "dumb"),
    }
}

pub fn buffered(
    sink: &mut dyn Write,
    write: impl FnOnce(&mut Out<'_>) -> io::Result<()>,
) -> io::Result<()> {
    let mut out = BufWriter::with_capacity(1 << 16, sink);
    match write(&mut out).and_then(|()| out.flush()) {
        // The reader has seen enough, as with `| head`.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result,
    }
}

pub fn to_stdout(write: impl FnOnce(&mut Out<'_>) -> io::Result<()>) -> Result<()> {
    buffered(&mut io::stdout().lock(), write).context("cannot write to standard output")
}

/// Writes to `path`, or to standard output without one.
pub fn to(path: Option<&Path>, write: impl FnOnce(&mut Out<'_>) -> io::Result<()>) -> Result<()> {
    match named_file(path) {
        None => to_stdout(write),
        Some(path) => {
            replace(path, write).with_context(|| format!("cannot write {}", path.display()))
        }
    }
}

fn replace(path: &Path, write: impl FnOnce(&mut Out<'_>) -> io::Result<()>) -> io::Result<()> {
    let existing = fs::symlink_metadata(path).ok();
    // Links, devices and pipes such as /dev/stdout are written through, not replaced.
    if existing
        .as_ref()
        .is_some_and(|metadata| !metadata.is_file())
    {
        return buffered(&mut File::create(path)?, write);
    }
    let permissions = existing.map_or(Permissions::from_mode(0o666), |metadata| {
        metadata.permissions()
    });
    let folder = path.parent().unwrap_or(Path::new(""));
    let temporary = tempfile::Builder::new()
        .prefix(".vmprof-")
        .permissions(permissions)
        .tempfile_in(folder);
    // The error would name the temporary file, which the user never asked for.
    let mut temporary = temporary.map_err(|error| io::Error::from(error.kind()))?;
    buffered(temporary.as_file_mut(), write)?;
    temporary.persist(path)?;
    Ok(())
}

/// Refuses an output that would destroy one of the `inputs`.
pub fn protect(inputs: &[&Path], output: Option<&Path>) -> Result<()> {
    let identity = |path: &Path| {
        fs::metadata(path)
            .ok()
            .filter(fs::Metadata::is_file)
            .map(|file| (file.dev(), file.ino()))
    };
    let Some(output) = named_file(output) else {
        return Ok(());
    };
    ensure!(
        identity(output)
            .is_none_or(|output| inputs.iter().all(|input| identity(input) != Some(output))),
        "{} is the recording being read; write to another file",
        output.display()
    );
    Ok(())
}

pub fn refuse_binary_on_terminal(output: Option<&Path>) -> Result<()> {
    ensure!(
        named_file(output).is_some() || !io::stdout().is_terminal(),
        "this output is binary; name a file for it, or redirect it"
    );
    Ok(())
}
