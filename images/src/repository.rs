//! What apt and a mirror both offer: packages that are checked against signed lists.

use std::io::{self, IsTerminal};
use std::path::Path;

use indicatif::{ProgressBar, ProgressStyle};

use crate::error::Error;
use crate::package::{Catalogue, Package};

pub(crate) const DEBIAN: &str = "http://deb.debian.org/debian";

pub(crate) trait Repository {
    /// The packages of kernels.
    fn catalogue(&self) -> Result<Catalogue, Error>;

    /// `package` and all that it needs.
    fn with_dependencies(&self, package: &str) -> Result<Vec<Package>, Error>;

    /// Downloads packages, checks them, and unpacks them in `root`.
    fn unpack(
        &self,
        packages: &[Package],
        root: &Path,
        progress: &ProgressBar,
    ) -> Result<(), Error>;
}

/// A bar on a terminal, and one line in a log.
pub(crate) fn download_progress(what: &str, bytes: u64) -> ProgressBar {
    let message = format!("vmprof: fetching {what}");
    if !io::stderr().is_terminal() {
        eprintln!("{message} ({} MiB)", bytes.div_ceil(1 << 20));
    }
    let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes}")
        .unwrap_or_else(|_| ProgressStyle::default_bar());
    ProgressBar::new(bytes)
        .with_style(style)
        .with_message(message)
        .with_finish(indicatif::ProgressFinish::AndClear)
}
