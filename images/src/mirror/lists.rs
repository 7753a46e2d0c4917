//! A mirror's lists, and its packages, each checked against what vouches for it.

use std::collections::HashMap;
use std::path::Path;

use indicatif::ProgressBar;
use sha2::{Digest, Sha256};

use super::deb;
use super::keyring::Keyring;
use crate::cache::hex;
use crate::compression::Compression;
use crate::error::{During, Error};
use crate::package::{Catalogue, Package};
use crate::repository::{DEBIAN, Repository, download_progress};
use crate::transport::Address;

const MAIN: &str = "VMPROF_MIRROR";
const SECURITY: &str = "VMPROF_SECURITY_MIRROR";
const KEYRING: &str = "VMPROF_KEYRING";
const MAX_RELEASE_BYTES: u64 = 16 << 20;
const MAX_LIST_BYTES: usize = 512 << 20;
/// Best first.
const LISTS: [&str; 3] = ["Packages.xz", "Packages.gz", "Packages"];

/// An archive, and the variable that chooses it.
#[derive(Clone)]
struct Archive {
    address: Address,
    variable: &'static str,
}

pub(crate) struct Mirror {
    main: Archive,
    security: Option<Archive>,
    keyring: Keyring,
}

/// The packages of some suites.
struct Lists {
    catalogue: Catalogue,
    /// By a package's checksum.
    origins: HashMap<String, Archive>,
}

fn setting(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|it| !it.trim().is_empty())
}

impl Mirror {
    pub fn is_configured() -> bool {
        [MAIN, SECURITY, KEYRING]
            .map(setting)
            .iter()
            .any(Option::is_some)
    }

    pub fn from_environment() -> Result<Self, Error> {
        let main = setting(MAIN).unwrap_or_else(|| DEBIAN.into());
        let beside_main = || format!("{}-security", main.trim().trim_end_matches('/'));
        let security = setting(SECURITY).unwrap_or_else(beside_main);
        let archive = |address: &str, variable| Archive {
            address: Address::parse(address),
            variable,
        };
        Ok(Self {
            main: archive(&main, MAIN),
            security: (!security.trim().eq_ignore_ascii_case("none"))
                .then(|| archive(&security, SECURITY)),
            keyring: match setting(KEYRING) {
                Some(path) => Keyring::read(path.as_ref())?,
                None => Keyring::debians(),
            },
        })
    }

    pub fn open(&self, suites: &[String]) -> Result<Box<dyn Repository>, Error> {
        let (mut catalogue, mut origins) = (Catalogue::default(), HashMap::new());
        for suite in suites {
            let archive = match (suite.ends_with("-security"), &self.security) {
                (false, _) => &self.main,
                (true, Some(security)) => security,
                (true, None) => continue,
            };
            let listed = Catalogue::parse(&archive.list(suite, &self.keyring)?).0;
            origins.extend(listed.iter().map(|it| (it.sha256.clone(), archive.clone())));
            catalogue.0.extend(listed);
        }
        Ok(Box::new(Lists { catalogue, origins }))
    }
}

impl Archive {
    fn distrust(&self, path: &str, why: &'static str) -> Error {
        Error::Untrusted {
            file: format!("{}/{path}", self.address),
            why,
            variable: self.variable,
        }
    }

    fn get(&self, path: &str, limit: u64, progress: &ProgressBar) -> Result<Vec<u8>, Error> {
        let got = self.address.get(path, limit, progress);
        got.map_err(|cause| Error::Unreachable {
            file: format!("{}/{path}", self.address),
            cause,
            variable: self.variable,
        })
    }

    fn get_checked(
        &self,
        path: &str,
        (size, sha256): (u64, &str),
        progress: &ProgressBar,
    ) -> Result<Vec<u8>, Error> {
        let bytes = self.get(path, size, progress)?;
        if hex(&Sha256::digest(&bytes)) != sha256 {
            return Err(self.distrust(path, "does not match its signed checksum"));
        }
        Ok(bytes)
    }

    /// The records of a suite's packages.
    fn list(&self, suite: &str, keyring: &Keyring) -> Result<String, Error> {
        let path = format!("dists/{suite}/InRelease");
        let signed = self.get(&path, MAX_RELEASE_BYTES, &ProgressBar::hidden())?;
        let unsigned = "is not signed by Debian, or by the VMPROF_KEYRING that replaces its keys";
        let release = (keyring.verified(&signed)).ok_or_else(|| self.distrust(&path, unsigned))?;
        if !(release.lines()).any(|line| line.strip_prefix("Codename: ") == Some(suite)) {
            return Err(self.distrust(&path, "is of another suite"));
        }
        let (name, size, sha256) = (LISTS.iter().find_map(|name| listed(&release, name)))
            .ok_or_else(|| self.distrust(&path, "lists no packages for amd64"))?;

        let path = format!("dists/{suite}/{name}");
        let progress = download_progress(&format!("the list of {suite}"), size);
        let packed = self.get_checked(&path, (size, sha256), &progress)?;
        let bytes = match Compression::detect(&packed) {
            Some(format) => {
                (format.unpack(&packed, MAX_LIST_BYTES)).during("unpack", path.as_ref())?
            }
            None => packed,
        };
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }
}

/// The path, size and SHA-256 that a release gives for one of its lists.
fn listed<'a>(release: &'a str, name: &str) -> Option<(&'a str, u64, &'a str)> {
    let section = release
        .lines()
        .skip_while(|line| *line != "SHA256:")
        .skip(1);
    let mut entries = section.take_while(|line| line.starts_with(' '));
    entries.find_map(|line| {
        let [sha256, size, path] = Vec::from_iter(line.split_whitespace()).try_into().ok()?;
        (path.strip_prefix("main/binary-amd64/")? == name).then_some((
            path,
            size.parse().ok()?,
            sha256,
        ))
    })
}

impl Repository for Lists {
    fn catalogue(&self) -> Result<Catalogue, Error> {
        Ok(self.catalogue.of_kernels())
    }

    fn with_dependencies(&self, package: &str) -> Result<Vec<Package>, Error> {
        (self.catalogue.with_dependencies(package))
            .ok_or_else(|| Error::Qemu(format!("the mirror has no package {package}")))
    }

    fn unpack(
        &self,
        packages: &[Package],
        root: &Path,
        progress: &ProgressBar,
    ) -> Result<(), Error> {
        for package in packages {
            let (archive, expected) = (
                &self.origins[&package.sha256],
                (package.size, &*package.sha256),
            );
            let bytes = archive.get_checked(&package.path, expected, progress)?;
            deb::unpack(&bytes, root).during("unpack", package.path.as_ref())?;
        }
        Ok(())
    }
}
