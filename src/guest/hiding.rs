//! Which of the host's paths are kept from the guest.

use std::path::{Path, PathBuf};
use std::{env, fs};

use nix::unistd::{User, getuid};

use super::request::PlanError;
use crate::config::RunConfig;

/// The usual stores of keys in a home folder.
const IN_HOMES: [&str; 22] = [
    ".aws",
    ".azure",
    ".cargo/credentials",
    ".cargo/credentials.toml",
    ".config/gcloud",
    ".config/gh",
    ".config/git/credentials",
    ".config/google-chrome",
    ".config/chromium",
    ".docker/config.json",
    ".git-credentials",
    ".gnupg",
    ".kube",
    ".local/share/keyrings",
    ".mozilla",
    ".netrc",
    ".npmrc",
    ".password-store",
    ".pgpass",
    ".pypirc",
    ".ssh",
    ".vault-token",
];
const OF_THE_MACHINE: [&str; 6] = [
    "/etc/ssh/ssh_host_ecdsa_key",
    "/etc/ssh/ssh_host_ed25519_key",
    "/etc/ssh/ssh_host_rsa_key",
    "/etc/ssl/private",
    "/run/credentials",
    "/run/secrets",
];

/// Each path has its links resolved.
#[derive(Clone, Debug, Default)]
pub struct Hidden {
    named: Vec<PathBuf>,
    key_stores: Vec<PathBuf>,
}

fn resolved(option: &'static str, paths: &[PathBuf]) -> Result<Vec<PathBuf>, PlanError> {
    let resolve = |path: &PathBuf| {
        fs::canonicalize(path).map_err(|cause| PlanError::Path {
            option,
            path: path.clone(),
            cause,
        })
    };
    paths.iter().map(resolve).collect()
}

/// Those that can be reached. Root can read everyone's.
fn key_stores() -> impl Iterator<Item = PathBuf> {
    let own = User::from_uid(getuid()).ok().flatten().map(|user| user.dir);
    let others = fs::read_dir("/home").into_iter().flatten().flatten();
    let homes = (env::home_dir()
        .into_iter()
        .chain(own)
        .chain(["/root".into()]))
    .chain(others.map(|entry| entry.path()));
    let stores = homes.flat_map(|home| IN_HOMES.map(|store| home.join(store)));
    (stores.chain(OF_THE_MACHINE.map(Into::into))).flat_map(fs::canonicalize)
}

impl Hidden {
    pub fn of(config: &RunConfig) -> Result<Self, PlanError> {
        let named = resolved("--hide", &config.hide)?;
        let wanted = resolved("--unhide", &config.unhide)?;
        // A store within one of these is as exposed as the user meant it to be.
        let is_wanted = |store: &PathBuf| wanted.iter().any(|it| store.starts_with(it));
        let stores = config.net.then(key_stores).into_iter().flatten();
        let mut key_stores: Vec<_> = stores.filter(|store| !is_wanted(store)).collect();
        key_stores.sort();
        key_stores.dedup();
        let hidden = Self { named, key_stores };
        match wanted
            .into_iter()
            .find_map(|it| Some((hidden.holder_of(&it)?.into(), it)))
        {
            Some((hidden, path)) => Err(PlanError::StillHidden { path, hidden }),
            None => Ok(hidden),
        }
    }

    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.named
            .iter()
            .chain(&self.key_stores)
            .map(PathBuf::as_path)
    }

    fn holder_of(&self, path: &Path) -> Option<&Path> {
        self.paths().find(|hidden| path.starts_with(hidden))
    }

    /// A `shared` folder may lie within a hidden one, and then leads to the command's `directory`.
    pub fn check(&self, shared: &[&Path], directory: Option<&Path>) -> Result<(), PlanError> {
        if let Some(both) = self.named.iter().find(|it| shared.contains(&it.as_path())) {
            return Err(PlanError::SharedAndHidden(both.clone()));
        }
        let Some(directory) = directory else {
            return Ok(());
        };
        let ways_in = shared.iter().filter(|top| directory.starts_with(top));
        let top = ways_in.max_by_key(|top| top.as_os_str().len());
        let is_in_the_way = |hidden: &&Path| {
            directory.starts_with(hidden) && top.is_none_or(|top| !top.starts_with(hidden))
        };
        match self.paths().find(is_in_the_way) {
            Some(hidden) => Err(PlanError::HiddenDirectory(hidden.into())),
            None => Ok(()),
        }
    }

    /// Names the stores of keys that lie in one of the `shared` folders.
    pub fn notice(&self, shared: &[&Path]) -> Option<String> {
        const MOST_NAMED: usize = 4;
        let is_shared = |store: &&PathBuf| shared.iter().any(|top| store.starts_with(top));
        let stores = self.key_stores.iter().filter(is_shared);
        let mut names: Vec<_> = stores.map(|it| it.display().to_string()).collect();
        if names.len() > MOST_NAMED + 1 {
            let more = names.drain(MOST_NAMED..).len();
            names.push(format!("and {more} more"));
        }
        (!names.is_empty()).then(|| {
            format!(
                "with --net the guest can send away what it reads, so it does not see {}; --unhide shows one",
                names.join(", ")
            )
        })
    }
}
