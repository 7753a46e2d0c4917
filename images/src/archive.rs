//! The suites of Debian's archive, and the way to them: through apt, or straight to a mirror.

use std::path::{Path, PathBuf};

use indicatif::ProgressBar;

use crate::apt::Apt;
use crate::error::Error;
use crate::mirror::Mirror;
use crate::package::Package;
use crate::repository::{DEBIAN, Repository};
use crate::{KernelSpec, Series};

const KEYRING: &str = "usr/share/keyrings/debian-archive-keyring.gpg";
const SECURITY_MIRROR: &str = "http://deb.debian.org/debian-security";

/// Debian's releases, newest first, with the series that each maintains.
const RELEASES: [(&str, Series); 2] = [
    ("trixie", Series::DEFAULT),
    ("bookworm", Series { major: 6, minor: 1 }),
];

/// An older release, which has neither backports any more nor a kernel of any other series.
const OLD_RELEASE: (&str, Series) = (
    "bullseye",
    Series {
        major: 5,
        minor: 10,
    },
);

/// The groups of suites that may hold a kernel, likeliest first.
pub(crate) fn suites_for(spec: &KernelSpec) -> Vec<Vec<String>> {
    let is_maintained = RELEASES.iter().any(|it| Some(it.1) == spec.series());
    let stable = RELEASES
        .iter()
        .filter(|(_, series)| spec.series() >= Some(*series) && is_maintained)
        .chain(Some(&OLD_RELEASE).filter(|it| Some(it.1) == spec.series()))
        .map(|(name, _)| vec![(*name).to_owned(), format!("{name}-security")]);
    let backports = RELEASES
        .iter()
        .filter(|(_, series)| spec.series().is_none_or(|wanted| wanted > *series))
        .map(|(name, _)| vec![format!("{name}-backports")]);
    stable.chain(backports).collect()
}

pub(crate) enum Fetcher {
    /// Preferred, since it knows this machine's mirrors, proxies and passwords.
    Apt(Apt),
    Mirror(Mirror),
}

impl Fetcher {
    pub fn choose() -> Result<Self, Error> {
        match Apt::system().filter(|_| !Mirror::is_configured()) {
            Some(apt) => Ok(Self::Apt(apt)),
            None => Mirror::from_environment().map(Self::Mirror),
        }
    }

    /// With no suites, the system's own lists, if it has any.
    pub fn open(&self, suites: &[String], scratch: &Path) -> Result<Box<dyn Repository>, Error> {
        match self {
            Self::Apt(system) if suites.is_empty() => Ok(Box::new(system.clone())),
            Self::Apt(system) => Ok(Box::new(private_apt(system, suites, scratch)?)),
            Self::Mirror(mirror) => mirror.open(suites),
        }
    }
}

/// An apt over these suites, with its lists in `scratch`.
fn private_apt(system: &Apt, suites: &[String], scratch: &Path) -> Result<Apt, Error> {
    let configured = system.sources().unwrap_or_default();
    let keyring = keyring(system, scratch)?;
    let line = |suite: &String| {
        // apt splits the line at spaces, and decodes %20.
        let [mirror, keyring] = [mirror(&configured, suite), &keyring.to_string_lossy()]
            .map(|word| word.replace(' ', "%20"));
        format!("deb [arch=amd64 target=Packages signed-by={keyring}] {mirror} {suite} main\n")
    };
    let sources: String = suites.iter().map(line).collect();
    Apt::with_sources(&sources, &scratch.join("apt"))
}

/// The system's own Debian mirror if it has one. Other repositories borrow Debian's codenames, but
/// not its `-updates` and `-security` suites.
fn mirror<'a>(configured: &'a [(String, String)], suite: &str) -> &'a str {
    let (telltale, default) = match suite.ends_with("-security") {
        true => ("-security", SECURITY_MIRROR),
        false => ("-updates", DEBIAN),
    };
    let is_debian = |name| RELEASES.iter().any(|(codename, _)| *codename == name);
    configured
        .iter()
        .find(|(suite, _)| suite.strip_suffix(telltale).is_some_and(is_debian))
        .map_or(default, |(_, address)| address)
}

/// Ubuntu does not install Debian's keys but does package them, signed by its own.
fn keyring(system: &Apt, scratch: &Path) -> Result<PathBuf, Error> {
    let installed = Path::new("/").join(KEYRING);
    if installed.exists() {
        return Ok(installed);
    }
    let root = scratch.join("keyring");
    let package = [Package::named("debian-archive-keyring")];
    system.unpack(&package, &root, &ProgressBar::hidden())?;
    Ok(root.join(KEYRING))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_series_is_sought_where_debian_keeps_it() {
        let first_suites = |spec: &str| -> Vec<String> {
            let groups = suites_for(&spec.parse().unwrap());
            groups.into_iter().map(|group| group[0].clone()).collect()
        };
        let backports = ["trixie-backports", "bookworm-backports"];
        assert_eq!(first_suites("6.1.195"), ["bookworm"]);
        assert_eq!(first_suites("6.12"), ["trixie", "bookworm", backports[1]]);
        assert_eq!(first_suites("7.3"), backports);
        assert_eq!(first_suites("backports"), backports);
        assert_eq!(first_suites("5.10"), ["bullseye"]);
        assert!(first_suites("4.19").is_empty());
    }

    #[test]
    fn only_a_debian_mirror_is_reused() {
        let sources = |pairs: &[(&str, &str)]| -> Vec<_> {
            pairs.iter().map(|&(a, b)| (a.into(), b.into())).collect()
        };
        let debian = sources(&[
            ("bookworm", "file:/vendor"),
            ("bookworm-updates", "file:/m"),
        ]);
        assert_eq!(mirror(&debian, "trixie-backports"), "file:/m");
        assert_eq!(mirror(&debian, "trixie-security"), SECURITY_MIRROR);
        let ubuntu = sources(&[("noble-updates", "file:/ubuntu")]);
        assert_eq!(mirror(&ubuntu, "trixie"), DEBIAN);
    }
}
