//! Why a kernel or QEMU could not be had. Each message is one line that names the cause and the fix.

use std::io;
use std::path::{Path, PathBuf};

use crate::ImageError;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("cannot {action} {}: {cause}", path.display())]
    Io {
        action: &'static str,
        path: PathBuf,
        cause: io::Error,
    },
    #[error("there is no home folder for the cache; set VMPROF_CACHE to a writable folder")]
    NoCacheFolder,
    #[error("cannot write to the cache at {}: {cause}; set VMPROF_CACHE to a writable folder with free space", path.display())]
    CacheUnwritable { path: PathBuf, cause: io::Error },
    #[error("there is no kernel at {}; give a bzImage, a vmlinux, a build tree or a version such as 6.12", .0.display())]
    NoSuchKernel(PathBuf),
    #[error("{} {problem}; give an x86-64 bzImage, vmlinux or build tree", path.display())]
    BadImage { path: PathBuf, problem: ImageError },
    #[error("{} holds neither vmlinux nor arch/x86/boot/bzImage; build the kernel first", .0.display())]
    UnbuiltTree(PathBuf),
    #[error("{} holds no modules for kernel {release}; give --modules its lib/modules/{release} or its build tree", path.display())]
    NoModules { path: PathBuf, release: String },
    #[error("{} was built for kernel {built_for}, not {release}; rebuild it or give the matching --modules", path.display())]
    ForeignModule {
        path: PathBuf,
        built_for: String,
        release: String,
    },
    #[error("{} is not a readable kernel module; rebuild or remove it", .0.display())]
    BadModule(PathBuf),
    #[error(
        "kernel {release} has no {name} driver; build it in, or give --modules (`vmprof doctor --kernel` has details)"
    )]
    MissingDriver { release: String, name: String },
    /// No longer returned.
    #[error(
        "kernel {0} is not cached and there is no apt to fetch it with; give a kernel file with --kernel"
    )]
    NoApt(String),
    #[error("no package offers kernel {wanted}{}", offer(.available))]
    NoPackage {
        wanted: String,
        available: Vec<String>,
    },
    #[error(
        "cannot fetch a kernel: {program} said {message:?}; check the network, set VMPROF_MIRROR, or give a kernel file with --kernel"
    )]
    Apt {
        program: &'static str,
        message: String,
    },
    #[error("QEMU cannot be fetched: {0}")]
    Qemu(String),
    /// No longer returned.
    #[error("QEMU cannot be fetched without apt")]
    NoAptForQemu,
    #[error(
        "cannot fetch {file}: {cause}; check the network, or set {variable} to a mirror of Debian"
    )]
    Unreachable {
        file: String,
        cause: io::Error,
        variable: &'static str,
    },
    #[error("{file} {why}; try again later, or set {variable} to another mirror")]
    Untrusted {
        file: String,
        why: &'static str,
        variable: &'static str,
    },
    #[error("{} holds no OpenPGP key; set VMPROF_KEYRING to what `gpg --export` writes", .0.display())]
    BadKeyring(PathBuf),
    #[error("the fetched kernel {} is damaged; run `vmprof image clear`", .0.display())]
    DamagedKernel(PathBuf),
}

fn offer(available: &[String]) -> String {
    if available.is_empty() {
        "; give a kernel file with --kernel".into()
    } else {
        format!("; try {}", available.join(", "))
    }
}

/// Adds what was being done, and to which file, to an I/O error.
pub(crate) trait During<T> {
    fn during(self, action: &'static str, path: &Path) -> Result<T, Error>;
    fn writing_cache(self, path: &Path) -> Result<T, Error>;
}

impl<T> During<T> for io::Result<T> {
    fn during(self, action: &'static str, path: &Path) -> Result<T, Error> {
        self.map_err(|cause| Error::Io {
            action,
            path: path.to_owned(),
            cause,
        })
    }

    fn writing_cache(self, path: &Path) -> Result<T, Error> {
        self.map_err(|cause| Error::CacheUnwritable {
            path: path.to_owned(),
            cause,
        })
    }
}
