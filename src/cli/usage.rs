//! Bad usage that the parser of options cannot see by itself.

use clap::error::ErrorKind;

/// It is shown as the parser's own errors are, and has their exit status.
pub fn usage_error(message: &str) -> anyhow::Error {
    clap::Error::raw(ErrorKind::MissingRequiredArgument, format!("{message}\n")).into()
}
