//! Which drivers a kernel has, and the modules to load for them, in order.

use std::collections::HashSet;
use std::fs;

use crate::cache::fingerprint;
use crate::config::REQUIREMENTS;
use crate::depmod::{ModuleInfo, read_module};
use crate::error::{During, Error};
use crate::{Driver, Kernel};

/// A string that each driver always holds, for a kernel that comes with nothing but itself.
const DRIVER_STRINGS: &[(&str, &[u8])] = &[
    ("virtio_mmio", b"virtio-mmio\0"),
    ("virtio_console", b"virtio-ports\0"),
    ("virtio_blk", b"virtio-blk\0"),
    ("virtiofs", b"virtio-fs: "),
    ("overlay", b"overlayfs: "),
    ("ext4", b"EXT4-fs"),
];

pub struct Module {
    /// With underscores, as the kernel spells it.
    pub name: String,
    /// Uncompressed.
    pub bytes: Vec<u8>,
}

impl Kernel {
    /// How the driver with this module name is present. One that was built as a module which
    /// cannot be found is absent.
    pub fn driver(&self, name: &str) -> Driver {
        let name = name.replace('-', "_");
        if self.index.modules.contains_key(&name) {
            Driver::Module
        } else if self.is_built_in(&name) {
            Driver::BuiltIn
        } else {
            Driver::Absent
        }
    }

    fn is_built_in(&self, name: &str) -> bool {
        let requirement = REQUIREMENTS.iter().find(|it| it.module == Some(name));
        if let (Some(requirement), Some(config)) = (requirement, &self.config) {
            return config.option(requirement.options[0]) == Driver::BuiltIn;
        }
        if let Some(built_in) = &self.index.built_in {
            return built_in.contains(name);
        }
        match DRIVER_STRINGS.iter().find(|(driver, _)| *driver == name) {
            Some((_, string)) => self.contains(string),
            // Nothing speaks against it, and the guest will say so if it is missing.
            None => true,
        }
    }

    /// The modules to load, in order, so that the guest has all these drivers.
    pub fn modules_for(&self, drivers: &[&str]) -> Result<Vec<Module>, Error> {
        let (mut seen, mut order) = (HashSet::new(), Vec::new());
        for name in drivers {
            if self.driver(name) == Driver::Absent {
                return Err(Error::MissingDriver {
                    release: self.release.clone(),
                    name: (*name).to_owned(),
                });
            }
            let name = name.replace('-', "_");
            self.index.visit(&name, &mut seen, &mut order);
        }
        order.into_iter().map(|name| self.load(name)).collect()
    }

    fn load(&self, name: &str) -> Result<Module, Error> {
        let path = self.index.modules[name].path.as_path();
        let bytes = if path.extension().is_some_and(|suffix| suffix == "ko") {
            read_module(path)?
        } else {
            let key = format!("{name}-{}.ko", fingerprint([path])?);
            let unpacked = self.cache.get_or_build(&key, || read_module(path))?;
            fs::read(&unpacked).during("read", &unpacked)?
        };
        ModuleInfo::parse(&bytes, path)?.check_release(&self.release, path)?;
        Ok(Module {
            name: name.to_owned(),
            bytes,
        })
    }
}
