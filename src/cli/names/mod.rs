//! Where the names are looked for that a recording lacks.

mod packages;

use std::fs::File;
use std::io::{Read, Seek};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, bail};
use images::{Artifact, Debuginfod};
use profile::{BuildPart, DebugRoots, DebugStore, Image, Lack};

pub use self::packages::debug_package;
use crate::collect::Symfs;
use crate::messages::{printable, say};

struct Servers(Debuginfod);

impl Servers {
    fn from_environment() -> Option<Arc<Self>> {
        let warn = |text: &str| say(&format!("warning: {}", printable(text)));
        Debuginfod::from_environment(warn).map(|it| Arc::new(Self(it)))
    }
}

impl DebugStore for Servers {
    fn of_build(&self, build_id: &[u8], part: BuildPart) -> Option<Image> {
        let artifact = match part {
            BuildPart::Program => Artifact::Program,
            BuildPart::Debug => Artifact::DebugFile,
        };
        let is_of_build = |file: &File| {
            let build = file.try_clone().ok().and_then(|it| Image::from(it).build());
            build.is_some_and(|(found, _)| found == build_id)
        };
        self.0.get(build_id, artifact, is_of_build).map(Image::from)
    }
}

pub fn check_symfs(folders: &[PathBuf]) -> Result<()> {
    match folders.iter().find(|folder| !folder.is_dir()) {
        Some(folder) => bail!("--symfs {}: no such folder", folder.display()),
        None => Ok(()),
    }
}

pub struct NameSources {
    pub symfs: Vec<PathBuf>,
    on_host: DebugRoots,
    /// Otherwise this machine's files are looked at only before a server is asked.
    looks_at_all: bool,
    servers: Option<Arc<Servers>>,
    /// Servers are asked about a module that lacks this, or more.
    pub asks_for: Option<Lack>,
}

impl NameSources {
    /// With no folder and no server, a recording shows what it holds and no more.
    pub fn new(symfs: &[PathBuf], asks_for: Lack) -> Result<Self> {
        check_symfs(symfs)?;
        let roots = DebugRoots::new(symfs.iter().cloned().chain(["/".into()]).collect());
        Ok(Self {
            symfs: symfs.into(),
            on_host: roots.with_store(Arc::new(Symfs::new(symfs.into()))),
            looks_at_all: !symfs.is_empty(),
            servers: Servers::from_environment(),
            asks_for: Some(asks_for),
        })
    }

    pub fn everywhere(symfs: &[PathBuf]) -> Result<Self> {
        Ok(Self {
            looks_at_all: true,
            ..Self::new(symfs, Lack::KernelLines)?
        })
    }

    /// Those of `DEBUGINFOD_URLS`, if it names any.
    pub fn servers() -> Option<Arc<dyn DebugStore>> {
        Some(Servers::from_environment()?)
    }

    pub fn has_servers(&self) -> bool {
        self.servers.is_some()
    }

    pub fn roots_for(&self, lack: Lack) -> Option<DebugRoots> {
        let is_asked = self.asks_for.is_some_and(|least| lack <= least);
        match self.servers.clone().filter(|_| is_asked) {
            Some(servers) => Some(self.on_host.clone().with_store(servers)),
            None => self.looks_at_all.then(|| self.on_host.clone()),
        }
    }

    /// A source file from a server.
    pub fn source(&self, build_id: &[u8], path: &str, max_bytes: u64) -> Option<Vec<u8>> {
        let servers = self.servers.as_ref().filter(|_| !build_id.is_empty())?;
        let mut file = servers.0.get(build_id, Artifact::Source(path), |_| true)?;
        let mut bytes = Vec::new();
        file.rewind()
            .and_then(|()| file.take(max_bytes).read_to_end(&mut bytes))
            .ok()?;
        Some(bytes)
    }
}
