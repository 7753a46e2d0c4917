//! Opens a kernel on disk, and finds its configuration, symbols and modules where kernels keep them.

use std::fs;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use crate::cache::{fingerprint, hex};
use crate::error::{During, Error};
use crate::kernel::map;
use crate::module_index::ModuleIndex;
use crate::vmlinux::{is_bzimage, is_elf};
use crate::{Cache, ImageError, Kernel, KernelConfig, Vmlinux};

const TREE_BZIMAGE: &str = "arch/x86/boot/bzImage";

impl Cache {
    pub(crate) fn open_kernel(&self, path: &Path, modules: Option<&Path>) -> Result<Kernel, Error> {
        if !path.try_exists().during("read", path)? {
            return Err(Error::NoSuchKernel(path.to_owned()));
        }
        let image = if path.is_dir() {
            image_in_tree(path)?
        } else {
            path.to_owned()
        };
        let mut kernel = self.open_image(&image)?;
        let tree = enclosing_tree(&kernel.image);

        if kernel.debug_elf.is_none() {
            kernel.debug_elf = find_debug_elf(&kernel, tree.as_deref());
        }
        if kernel.config.is_none() {
            kernel.config = find_config(&kernel, tree.as_deref());
        }
        kernel.modules = match modules {
            Some(dir) => Some(self.given_modules(dir, &kernel.release)?),
            None => self.find_modules(&kernel, tree.as_deref())?,
        };
        if let Some(dir) = &kernel.modules {
            kernel.index = ModuleIndex::read(dir)?;
        }
        Ok(kernel)
    }

    fn open_image(&self, given: &Path) -> Result<Kernel, Error> {
        let bad = |problem| Error::BadImage {
            path: given.to_owned(),
            problem,
        };
        // Opening a FIFO would block.
        if !given.is_file() {
            return Err(bad(ImageError::NotAKernel));
        }
        let image = given.canonicalize().during("read", given)?;
        let packed = map(&image)?;
        let elf = if is_elf(&packed) {
            image.clone()
        } else {
            let key = format!("vmlinux-{}", fingerprint([image.as_path()])?);
            self.get_or_build(&key, || {
                let unpacked = Vmlinux::unpack(&packed).map_err(bad)?;
                Vmlinux::parse(&unpacked).map_err(bad)?;
                Ok::<_, Error>(unpacked.into_owned())
            })?
        };
        let bytes = map(&elf)?;
        let vmlinux = Vmlinux::parse(&bytes).map_err(bad)?;
        Ok(Kernel {
            release: vmlinux.release().to_owned(),
            build_id: vmlinux
                .build_id()
                .map_or_else(|| hex(&Sha256::digest(&bytes[..])[..20]), hex),
            bzimage: is_bzimage(&packed).then(|| image.clone()),
            debug_elf: vmlinux.has_symbols().then(|| elf.clone()),
            config: vmlinux.embedded_config(),
            modules: None,
            index: ModuleIndex::default(),
            cache: self.clone(),
            image,
            elf,
        })
    }

    /// `dir` may be a root, its `lib/modules`, one kernel's folder there, or a build tree.
    fn given_modules(&self, dir: &Path, release: &str) -> Result<PathBuf, Error> {
        let dir = dir.canonicalize().during("read", dir)?;
        let found = installed_under(&dir, release)
            .chain([dir.join(release)])
            .find(|candidate| candidate.is_dir());
        self.indexed_modules(found.as_ref().unwrap_or(&dir), release)?
            .ok_or_else(|| Error::NoModules {
                path: dir,
                release: release.to_owned(),
            })
    }

    fn find_modules(&self, kernel: &Kernel, tree: Option<&Path>) -> Result<Option<PathBuf>, Error> {
        let release = &kernel.release;
        if let Some(tree) = tree {
            // The file is absent until `make modules` has run, and walking a tree is slow.
            return match tree.join("modules.order").exists() {
                true => self.indexed_modules(tree, release),
                false => Ok(None),
            };
        }
        let roots = self.roots(kernel);
        let folder = kernel.image.parent().filter(|dir| dir.ends_with(release));
        roots
            .iter()
            .flat_map(|root| installed_under(root, release))
            .chain(folder.map(Path::to_owned))
            .filter(|candidate| candidate.is_dir())
            .find_map(|dir| self.indexed_modules(&dir, release).transpose())
            .transpose()
    }

    /// Where the package that this kernel came from may have been unpacked.
    fn roots(&self, kernel: &Kernel) -> Vec<PathBuf> {
        let beside = kernel.image.ancestors().skip(1).take(2).map(Path::to_owned);
        beside
            .chain([self.stored_root(&kernel.release), "/".into()])
            .collect()
    }
}

/// The kernel that the host is running, if this user may read it.
pub(crate) fn host_kernel() -> Option<(String, PathBuf)> {
    let release = fs::read_to_string("/proc/sys/kernel/osrelease").ok()?;
    let release = release.trim();
    Some((release.to_owned(), image_under(Path::new("/"), release)?))
}

/// The kernel that a distribution's package installs under `root`.
pub(crate) fn image_under(root: &Path, release: &str) -> Option<PathBuf> {
    [root.join(format!("boot/vmlinuz-{release}"))]
        .into_iter()
        .chain(installed_under(root, release).map(|dir| dir.join("vmlinuz")))
        .find(|path| fs::File::open(path).is_ok())
}

pub(crate) fn installed_under(root: &Path, release: &str) -> impl Iterator<Item = PathBuf> + use<> {
    ["lib/modules", "usr/lib/modules"]
        .map(|dir| root.join(dir).join(release))
        .into_iter()
}

/// After `make vmlinux` alone the bzImage is from an earlier build, so the newer file wins.
fn image_in_tree(tree: &Path) -> Result<PathBuf, Error> {
    ["vmlinux", TREE_BZIMAGE]
        .into_iter()
        .filter_map(|name| {
            let path = tree.join(name);
            Some((path.metadata().ok()?.modified().ok()?, path))
        })
        .max_by_key(|(modified, _)| *modified)
        .map(|(_, path)| path)
        .ok_or_else(|| Error::UnbuiltTree(tree.to_owned()))
}

fn enclosing_tree(image: &Path) -> Option<PathBuf> {
    let depth = if image.ends_with(TREE_BZIMAGE) { 4 } else { 1 };
    let tree = image.ancestors().nth(depth)?;
    let is_tree = tree.join(".config").is_file() && tree.join("arch/x86").is_dir();
    is_tree.then(|| tree.to_owned())
}

fn find_debug_elf(kernel: &Kernel, tree: Option<&Path>) -> Option<PathBuf> {
    let release = &kernel.release;
    let installed = [
        format!("/usr/lib/debug/boot/vmlinux-{release}"),
        format!("/usr/lib/debug/lib/modules/{release}/vmlinux"),
    ];
    let same_build = |path: &PathBuf| {
        path.is_file()
            && map(path).is_ok_and(|bytes| {
                Vmlinux::parse(&bytes).is_ok_and(|elf| {
                    elf.has_symbols() && elf.build_id().map(hex).as_ref() == Some(&kernel.build_id)
                })
            })
    };
    tree.map(|tree| tree.join("vmlinux"))
        .into_iter()
        .chain([kernel.image.with_file_name("vmlinux")])
        .chain(installed.map(PathBuf::from))
        .find(same_build)
}

fn find_config(kernel: &Kernel, tree: Option<&Path>) -> Option<KernelConfig> {
    let name = format!("config-{}", kernel.release);
    let roots = kernel.cache.roots(kernel);
    let packaged = roots.iter().flat_map(|root| {
        let with_modules = installed_under(root, &kernel.release).map(|dir| dir.join("config"));
        with_modules.chain([root.join("boot").join(&name)])
    });
    tree.map(|tree| tree.join(".config"))
        .into_iter()
        .chain([kernel.image.with_file_name(&name)])
        .chain(packaged)
        .filter(|path| path.is_file())
        .find_map(|path| fs::read(path).ok().filter(|bytes| !bytes.is_empty()))
        .map(|bytes| KernelConfig::parse(&String::from_utf8_lossy(&bytes)))
}
