//! The ways to name a kernel with `--kernel`.

use std::convert::Infallible;
use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum KernelSpec {
    /// [`Series::DEFAULT`], or the host's own kernel where nothing can be fetched.
    #[default]
    Default,
    Series(Series),
    /// An upstream version (`6.1.195`), or a release or its start (`6.1.0-59`).
    Exact(String),
    /// The newest kernel in Debian's backports.
    Backports,
    /// A bzImage, a vmlinux or a build tree.
    Path(PathBuf),
}

/// A stable series, such as 6.12.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Series {
    pub major: u32,
    pub minor: u32,
}

impl Series {
    pub const DEFAULT: Self = Self {
        major: 6,
        minor: 12,
    };

    /// What the emulated host runs, whatever the guest does. Only a series on which its `kvm_amd` has
    /// been patched and tested may stand here.
    pub const EMULATED_HOST: Self = Self {
        major: 6,
        minor: 12,
    };

    /// The series that a version or release begins with.
    pub fn of(release: &str) -> Option<Self> {
        let (major, rest) = release.split_once('.')?;
        let minor = rest.split(|c: char| !c.is_ascii_digit()).next()?;
        Some(Self {
            major: major.parse().ok()?,
            minor: minor.parse().ok()?,
        })
    }
}

impl KernelSpec {
    pub(crate) fn series(&self) -> Option<Series> {
        match self {
            Self::Default => Some(Series::DEFAULT),
            Self::Series(series) => Some(*series),
            Self::Exact(version) => Series::of(version),
            Self::Backports | Self::Path(_) => None,
        }
    }

    /// Whether a kernel with this release (`uname -r`) and package version will do.
    pub(crate) fn accepts(&self, release: &str, version: &str) -> bool {
        match self {
            Self::Default | Self::Series(_) => Series::of(release) == self.series(),
            Self::Exact(wanted) => [release, version].iter().any(|name| {
                name.strip_prefix(wanted.as_str())
                    .is_some_and(|rest| rest.is_empty() || rest.starts_with(['-', '+', '~']))
            }),
            Self::Backports => version.contains("~bpo"),
            Self::Path(_) => false,
        }
    }
}

impl FromStr for KernelSpec {
    type Err = Infallible;

    /// A bare series is never a path (`./6.12` is), but a longer version yields to a file or
    /// folder of that name.
    fn from_str(text: &str) -> Result<Self, Infallible> {
        let word = text.trim().to_lowercase();
        let version = word.strip_prefix('v').unwrap_or(&word);
        let is_version = version
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b".+-~_".contains(&byte));
        Ok(match Series::of(version) {
            Some(series) if series.to_string() == version => Self::Series(series),
            _ if Path::new(text).exists() => Self::Path(text.into()),
            Some(_) if is_version => Self::Exact(version.to_owned()),
            _ if word == "backports" => Self::Backports,
            _ => Self::Path(text.into()),
        })
    }
}

impl fmt::Display for Series {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)
    }
}

impl fmt::Display for KernelSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Default => Series::DEFAULT.fmt(f),
            Self::Series(series) => series.fmt(f),
            Self::Exact(version) => f.write_str(version),
            Self::Backports => f.write_str("backports"),
            Self::Path(path) => path.display().fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spec(text: &str) -> KernelSpec {
        text.parse().unwrap()
    }

    #[test]
    fn versions_and_paths_are_told_apart() {
        assert_eq!(spec("v6.12"), KernelSpec::Series(Series::DEFAULT));
        assert_eq!(spec("6.1.195"), KernelSpec::Exact("6.1.195".into()));
        assert_eq!(spec("Backports"), KernelSpec::Backports);
        for path in ["./6.12", "6.12/vmlinux", "bzImage", "linux-6.12", ""] {
            assert_eq!(spec(path), KernelSpec::Path(path.into()));
        }
    }

    #[test]
    fn versions_match_whole_numbers_only() {
        let accepts = |text| spec(text).accepts("6.1.0-59-cloud-amd64", "6.1.195-1");
        for text in ["6.1", "6.1.195", "6.1.0-59", "6.1.0-59-cloud-amd64"] {
            assert!(accepts(text), "{text}");
        }
        for text in ["6.12", "6.1.19", "6.1.0-5", "backports"] {
            assert!(!accepts(text), "{text}");
        }
    }
}
