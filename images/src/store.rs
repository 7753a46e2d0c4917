//! The fetched kernels. Each lies unpacked under `kernels/RELEASE`, and `names/NAME` remembers which
//! one a name such as `6.12` stands for, so that it never changes unasked.

use std::fs;
use std::path::{Path, PathBuf};

use crate::apt::Apt;
use crate::archive::Fetcher;
use crate::cache::FETCH_LOCK;
use crate::error::{During, Error};
use crate::local::{host_kernel, image_under, installed_under};
use crate::package::{Choice, numbers};
use crate::repository::{Repository, download_progress};
use crate::{Cache, Kernel, KernelSpec, Series, archive, depmod};

const VERSION_FILE: &str = "package-version";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredKernel {
    pub release: String,
    /// The version of its package.
    pub version: String,
    /// The series, or `backports`, that stand for it.
    pub names: Vec<String>,
    pub image: PathBuf,
}

impl Cache {
    /// Finds the kernel, fetching it on first need. `modules` is the value of `--modules`.
    pub fn kernel(&self, spec: &KernelSpec, modules: Option<&Path>) -> Result<Kernel, Error> {
        match spec {
            KernelSpec::Path(path) => self.open_kernel(path, modules),
            _ => (self.open_kernel(&self.locate(spec)?, modules)).map_err(|error| match error {
                Error::BadImage { path, .. } if path.starts_with(self.dir()) => {
                    Error::DamagedKernel(path)
                }
                other => other,
            }),
        }
    }

    /// The kernel under the guest when KVM is emulated. It has `kvm_amd` as a module.
    pub fn emulated_host_kernel(&self) -> Result<Kernel, Error> {
        self.kernel(&KernelSpec::Series(Series::EMULATED_HOST), None)
    }

    /// Oldest first.
    pub fn stored_kernels(&self) -> Vec<StoredKernel> {
        let names = file_names(&self.dir().join("names"));
        let describe = |release: String| {
            let root = self.stored_root(&release);
            let stands_for_it = |name: &&String| {
                fs::read_to_string(self.name_file(name)).is_ok_and(|named| named == release)
            };
            Some(StoredKernel {
                version: fs::read_to_string(root.join(VERSION_FILE)).ok()?,
                names: names.iter().filter(stands_for_it).cloned().collect(),
                image: image_under(&root, &release)?,
                release,
            })
        };
        let releases = file_names(&self.dir().join("kernels"));
        let mut kernels: Vec<_> = releases.into_iter().filter_map(describe).collect();
        kernels.sort_by_key(|kernel| numbers(&kernel.version));
        kernels
    }

    /// The fetched kernel that `spec` stands for, without fetching.
    pub fn stored_kernel(&self, spec: &KernelSpec) -> Option<StoredKernel> {
        let mut newest_first = self.stored_kernels().into_iter().rev();
        newest_first.find(|kernel| match spec {
            KernelSpec::Path(_) => false,
            KernelSpec::Exact(_) => spec.accepts(&kernel.release, &kernel.version),
            _ => kernel.names.contains(&spec.to_string()),
        })
    }

    /// Whether using this kernel would start a download.
    pub fn would_fetch(&self, spec: &KernelSpec) -> bool {
        let is_packaged = !matches!(spec, KernelSpec::Path(_));
        is_packaged && self.stored_kernel(spec).is_none()
    }

    /// Makes `spec` stand for the newest kernel on offer. The one it stood for stays cached.
    pub fn update(&self, spec: &KernelSpec) -> Result<StoredKernel, Error> {
        self.fetch(spec, true)
    }

    fn locate(&self, spec: &KernelSpec) -> Result<PathBuf, Error> {
        if let Some(stored) = self.stored_kernel(spec) {
            return Ok(stored.image);
        }
        match self.fetch(spec, false) {
            Err(offline @ Error::Unreachable { .. }) if Apt::system().is_none() => {
                let Some((release, image)) = host_kernel().filter(|(release, _)| {
                    *spec == KernelSpec::Default || spec.accepts(release, "")
                }) else {
                    return Err(offline);
                };
                eprintln!("vmprof: using this machine's own kernel {release}, since it {offline}");
                Ok(image)
            }
            fetched => Ok(fetched?.image),
        }
    }

    pub(crate) fn stored_root(&self, release: &str) -> PathBuf {
        self.dir().join("kernels").join(release)
    }

    fn name_file(&self, name: &str) -> PathBuf {
        self.dir().join("names").join(name)
    }

    fn fetch(&self, spec: &KernelSpec, update: bool) -> Result<StoredKernel, Error> {
        let fetcher = Fetcher::choose()?;
        let _lock = self.lock(FETCH_LOCK, || {
            eprintln!("vmprof: waiting for another vmprof to finish fetching a kernel");
        })?;
        if !update && let Some(stored) = self.stored_kernel(spec) {
            return Ok(stored);
        }

        // The system's lists cost nothing to read, but may be missing or out of date.
        let own_lists = (!update && *spec != KernelSpec::Backports).then(Vec::new);
        let debian = archive::suites_for(spec);
        let (mut failure, mut available) = (None, Vec::new());
        for suites in own_lists.into_iter().chain(debian) {
            let scratch = self.staging(FETCH_LOCK)?;
            let mut attempt = || {
                let repository = fetcher.open(&suites, scratch.path())?;
                let catalogue = repository.catalogue()?;
                available.extend(catalogue.newest_versions());
                let store = |choice| self.store(&*repository, spec, &choice, scratch.path());
                catalogue.choose(spec).map(store).transpose()
            };
            match attempt() {
                Ok(Some(stored)) => return Ok(stored),
                Ok(None) => {}
                Err(error @ (Error::Apt { .. } | Error::Unreachable { .. })) => {
                    failure = failure.or(Some(error))
                }
                Err(error) => return Err(error),
            }
        }
        available.sort_by_key(|version| numbers(version));
        available.dedup();
        Err(failure.unwrap_or(Error::NoPackage {
            wanted: spec.to_string(),
            available,
        }))
    }

    fn store(
        &self,
        repository: &dyn Repository,
        spec: &KernelSpec,
        choice: &Choice,
        scratch: &Path,
    ) -> Result<StoredKernel, Error> {
        let root = self.stored_root(&choice.release);
        if !root.exists() {
            self.publish(&unpack(repository, choice, scratch)?, &root)?;
        }
        if !matches!(spec, KernelSpec::Exact(_)) {
            let staged = scratch.join("name");
            fs::write(&staged, &choice.release).writing_cache(scratch)?;
            self.publish(&staged, &self.name_file(&spec.to_string()))?;
        }
        self.stored_kernel(spec).ok_or(Error::NoSuchKernel(root))
    }
}

/// Lays the kernel out in one way, however its packages do.
fn unpack(repository: &dyn Repository, choice: &Choice, scratch: &Path) -> Result<PathBuf, Error> {
    let release = &choice.release;
    let (packaged, root) = (scratch.join("packaged"), scratch.join("root"));
    let bytes = choice.packages.iter().map(|it| it.size).sum();
    let progress = download_progress(&format!("kernel {release}"), bytes);
    repository.unpack(&choice.packages, &packaged, &progress)?;
    progress.set_message(format!("vmprof: unpacking kernel {release}"));

    let image = image_under(&packaged, release).ok_or_else(|| Error::NoPackage {
        wanted: release.clone(),
        available: Vec::new(),
    })?;
    let boot = root.join("boot");
    fs::create_dir_all(&boot)
        .and_then(|()| fs::copy(image, boot.join(format!("vmlinuz-{release}"))))
        .and_then(|_| fs::write(root.join(VERSION_FILE), &choice.version))
        .writing_cache(scratch)?;
    let config_name = format!("config-{release}");
    let config = installed_under(&packaged, release)
        .map(|dir| dir.join("config"))
        .chain([packaged.join("boot").join(&config_name)])
        .find(|path| path.is_file());
    if let Some(config) = config {
        fs::copy(config, boot.join(config_name)).writing_cache(scratch)?;
    }
    if let Some(modules) = installed_under(&packaged, release).find(|dir| dir.is_dir()) {
        depmod::install(&modules, &root.join("lib/modules").join(release), release)?;
    }
    Ok(root)
}

pub(crate) fn file_names(dir: &Path) -> Vec<String> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    let mut names: Vec<_> = entries
        .filter_map(|entry| entry.file_name().into_string().ok())
        .collect();
    names.sort();
    names
}
