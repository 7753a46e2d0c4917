//! The host's files that do not exist for the guest.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;

use nix::errno::Errno;

use crate::Error;
use crate::tree::{Found, Identity};
use crate::wire::Name;

#[derive(Clone, Default)]
pub struct Hidden {
    /// So that no hard link, bind mount or rename shows one.
    files: HashSet<Identity>,
    /// With their folders, so that a file which the host replaces stays hidden.
    names: HashSet<(Identity, OsString)>,
    /// While a file is open, no new one can get its identity.
    _open: Arc<[File]>,
}

impl Hidden {
    pub fn new(paths: &[PathBuf]) -> Result<Self, Error> {
        let (mut hidden, mut open) = (Self::default(), Vec::new());
        for path in paths {
            let failed = |cause| Error::Hide {
                path: path.clone(),
                cause,
            };
            let file = Found::at(path).map_err(failed)?;
            hidden.files.insert(file.identity());
            open.push(file.into_handle());
            if let Some((folder, name)) = path.parent().zip(path.file_name()) {
                let folder = Found::at(folder).map_err(failed)?.identity();
                hidden.names.insert((folder, name.into()));
            }
        }
        Ok(Self {
            _open: open.into(),
            ..hidden
        })
    }

    fn has_name(&self, folder: &Found, name: Name) -> bool {
        !self.names.is_empty() && (self.names).contains(&(folder.identity(), name.get().into()))
    }

    /// What the guest finds under `name`.
    pub fn child(&self, folder: &Found, name: Name) -> nix::Result<Found> {
        let found = folder.child(name)?;
        if self.files.contains(&found.identity()) || self.has_name(folder, name) {
            return Err(Errno::ENOENT);
        }
        Ok(found)
    }

    /// Refuses to let a file take the place of a hidden one.
    pub fn check_new_name(&self, folder: &Found, name: Name) -> nix::Result<()> {
        let is_taken = || (folder.child(name)).is_ok_and(|it| self.files.contains(&it.identity()));
        if !self.files.is_empty() && (self.has_name(folder, name) || is_taken()) {
            return Err(Errno::EACCES);
        }
        Ok(())
    }
}
