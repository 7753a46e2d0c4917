//! The line on a terminal that says how far a run is.

use anyhow::Result;
use indicatif::{ProgressBar, ProgressStyle};
use tracing::level_filters::LevelFilter;

pub fn new(is_wanted: bool) -> Result<ProgressBar> {
    // Logs would tear it.
    if !is_wanted || LevelFilter::current() != LevelFilter::OFF {
        return Ok(ProgressBar::hidden());
    }
    let style = ProgressStyle::with_template("{spinner} vmprof: {msg} ({elapsed})")?;
    Ok(ProgressBar::new_spinner()
        .with_message("starting")
        .with_style(style))
}
