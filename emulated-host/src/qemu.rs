//! Which QEMU runs the emulated host: the one named, else the one fetched, else the system's.

use std::path::{Path, PathBuf};
use std::process::Command;

use images::emulated_host::{QEMU_VARIABLE as VARIABLE, Qemu as Installed};
use images::{Cache, StoredQemu};

use crate::faults::Version;
use crate::{Error, NotFetched};

#[derive(Clone, Debug)]
pub enum Origin {
    /// By `VMPROF_QEMU`.
    Named,
    Fetched(StoredQemu),
    System {
        why_not_fetched: NotFetched,
    },
}

#[derive(Clone, Debug)]
pub struct Qemu {
    pub origin: Origin,
    path: PathBuf,
    version_text: String,
    pub(crate) version: Version,
}

fn is_named() -> bool {
    std::env::var_os(VARIABLE).is_some_and(|name| !name.is_empty())
}

impl Qemu {
    /// Fetches one on first need.
    pub fn choose(cache: &Cache) -> Result<Self, Error> {
        Self::choose_or(cache, || {
            // With another QEMU at hand, an offline machine should not wait for the network each time.
            match cache.recent_qemu_failure() {
                Some(why) if Installed::find().is_ok() => Err(NotFetched::FailedLately(why)),
                _ => Ok(cache.fetch_qemu(false)?),
            }
        })
    }

    /// For where [`Self::would_fetch`] is false.
    pub fn choose_without_fetching(cache: &Cache) -> Result<Self, Error> {
        let why = cache.recent_qemu_failure().unwrap_or_default();
        Self::choose_or(cache, || Err(NotFetched::FailedLately(why)))
    }

    fn choose_or(
        cache: &Cache,
        fetch: impl FnOnce() -> Result<StoredQemu, NotFetched>,
    ) -> Result<Self, Error> {
        if is_named() {
            return Self::installed(&Installed::find()?, Origin::Named);
        }
        match (
            cache.stored_qemu().map_or_else(fetch, Ok),
            Installed::find(),
        ) {
            (Ok(stored), _) => Self::fetched(stored),
            (Err(why_not_fetched), Ok(system)) => {
                Self::installed(&system, Origin::System { why_not_fetched })
            }
            (Err(why_not_fetched), Err(_)) => Err(Error::NoQemu(why_not_fetched)),
        }
    }

    /// Whether [`Self::choose`] would start a download.
    pub fn would_fetch(cache: &Cache) -> bool {
        !is_named() && cache.would_fetch_qemu()
    }

    fn installed(qemu: &Installed, origin: Origin) -> Result<Self, Error> {
        Self::new(qemu.path(), qemu.version().unwrap_or_default(), origin)
    }

    fn fetched(stored: StoredQemu) -> Result<Self, Error> {
        let origin = Origin::Fetched(stored.clone());
        Self::new(&stored.program(), &stored.version, origin)
    }

    fn new(path: &Path, version_text: &str, origin: Origin) -> Result<Self, Error> {
        Ok(Self {
            version: Version::parse(version_text).ok_or_else(|| Error::BrokenQemu(path.into()))?,
            version_text: version_text.into(),
            path: path.into(),
            origin,
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Such as `10.0.13 (Debian 1:10.0.13+ds-0+deb13u1)`.
    pub fn version(&self) -> &str {
        &self.version_text
    }

    /// What can go wrong under this QEMU, a semicolon, and how to get a better one.
    pub fn warning(&self) -> Option<String> {
        Some(self.unfit_for(self.version.open_fault()?))
    }

    pub(crate) fn unfit_for(&self, fault: &str) -> String {
        let number = self.version_text.split(' ').next().unwrap_or_default();
        let (path, fix) = match &self.origin {
            Origin::Named => (VARIABLE, format!("unset {VARIABLE}")),
            _ => ("PATH", "run `vmprof image fetch --qemu`".into()),
        };
        format!("QEMU {number} from {path} {fault}; for one that does not, {fix}")
    }

    pub(crate) fn command(&self) -> Command {
        match &self.origin {
            Origin::Fetched(stored) => stored.command(),
            _ => Command::new(&self.path),
        }
    }
}
