//! Takes what the engine has found: code, which it numbers, and samples, which it queues.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use file_server::FileServer;
use guest_walker::Missing;
use images::{Cache, Kernel};
use parking_lot::Mutex;
use profile::DebugRoots;
use protocol::{Code, Identity};
use runtimes::{Runtime, Site, SiteKey};
use sampler::Samples;

use super::code::{Catalog, Disks, KernelFiles, NAMELESS, Places, Sites, Symfs, Tables};
use super::event::Event;
use super::queue::{EventReceiver, EventSender, queue};
use super::stacks::{Names, write_stacks};
use crate::config::RunConfig;

/// Where the guest's programs come from.
pub struct GuestFiles {
    pub server: Option<Arc<FileServer>>,
    /// The guest's paths of the folders that it can change.
    pub writable: Vec<PathBuf>,
    pub disks: Vec<PathBuf>,
}

pub struct Collector {
    pub events: EventSender,
    pub debug_roots: DebugRoots,
    /// What the kernel lacks for its stacks to be sampled.
    pub missing: Vec<Missing>,
    /// `None` for a kernel that cannot be walked, which can still be run.
    kernel_tables: Option<File>,
    catalog: Mutex<Catalog>,
    sites: Mutex<Sites>,
    /// The newest stacks of all vCPUs and waiting tasks.
    dump: Mutex<Vec<u8>>,
}

impl Collector {
    pub fn new(
        config: &RunConfig,
        cache: &Cache,
        kernel: &Kernel,
        files: GuestFiles,
    ) -> Result<(Self, EventReceiver)> {
        let (samples, symfs) = (
            config.measurement.sampling.is_some(),
            &config.measurement.symfs,
        );
        let (kernel_tables, kernel_symbols, missing) = match KernelFiles::get(cache, kernel) {
            Ok(files) => {
                let mut missing = Vec::new();
                if samples {
                    missing = files.read_tables()?.missing().into();
                }
                (Some(File::open(files.tables)?), files.symbols, missing)
            }
            Err(error) if samples => return Err(error),
            Err(_) => (None, NAMELESS, Vec::new()),
        };

        // The host's debug files serve any guest, since they are matched by build id.
        let own_root = config.root.iter().filter(|root| root.is_dir());
        let roots = symfs.iter().chain(own_root).cloned().chain(["/".into()]);
        let symfs = Symfs::index(symfs.clone());
        let on_host = DebugRoots::new(roots.collect()).with_store(Arc::new(symfs.clone()));
        // Tables are cached for later runs, so nothing from the guest's disks goes into them.
        let tables = Tables::new(cache.clone(), on_host.clone())?;
        let disks = Disks {
            images: files.disks,
            scratch_dir: cache.dir().to_owned(),
        };
        let debug_roots = on_host.with_store(Arc::new(disks.clone()));
        if let Some(server) = files.server.as_ref().filter(|_| samples) {
            let (prebuild, writable) = (tables.prebuilder(), files.writable.clone());
            server.on_first_read(move |_, file, path| {
                if !writable.iter().any(|folder| path.starts_with(folder)) {
                    prebuild(file, path.to_string_lossy().into_owned());
                }
            });
        }
        let places = Places {
            kernel: kernel_symbols,
            files: files.server,
            writable: files.writable,
            disks,
            symfs,
            scratch_dir: cache.dir().to_owned(),
        };
        // Their counts are to be exact, and they come as fast as the guest likes.
        let is_patient = config.is_deterministic() || config.measurement.hooks_the_kernel();
        let (events, receiver) = queue(is_patient);
        let collector = Self {
            events,
            debug_roots,
            missing,
            kernel_tables,
            catalog: Mutex::new(Catalog::new(places, tables)),
            sites: Mutex::default(),
            dump: Mutex::default(),
        };
        collector.with_catalog(|_| ());
        Ok((collector, receiver))
    }

    /// 0 if there are none.
    pub fn kernel_tables_bytes(&self) -> Result<u64> {
        let metadata = self.kernel_tables.as_ref().map(File::metadata);
        Ok(metadata.transpose()?.map_or(0, |found| found.len()))
    }

    pub fn read_kernel_tables(&self, offset: u64, into: &mut [u8]) -> Result<()> {
        let tables = self.kernel_tables.as_ref().context("there are none")?;
        Ok(tables.read_exact_at(into, offset)?)
    }

    pub fn read_unwind_table(&self, module: u32, offset: u64, into: &mut [u8]) -> Result<()> {
        self.catalog.lock().read_table(module, offset, into)
    }

    pub fn identify(&self, code: Code, image: &[u8]) -> Identity {
        self.with_catalog(|catalog| catalog.identify(code, image))
    }

    pub fn receive_contents(&self, offset: u64, bytes: &[u8]) {
        self.catalog.lock().receive_contents(offset, bytes);
    }

    pub fn identify_received(&self) -> Identity {
        self.with_catalog(Catalog::identify_received)
    }

    pub fn runtime_in(&self, module: u32) -> Option<Runtime> {
        let catalog = self.catalog.lock();
        let module = catalog.modules().nth(module as usize)?;
        module.runtime.as_deref().cloned()
    }

    pub fn shared_page(&self, inode: u64, size: u64, offset: u64) -> Option<Vec<u8>> {
        self.catalog.lock().shared_page(inode, size, offset)
    }

    pub fn add_sites(&self, sites: Vec<(SiteKey, Site)>) {
        let new = self.sites.lock().add(sites);
        self.events.send(Event::Sites(new), 0);
    }

    /// Announces the modules that `work` adds, before any sample can name them.
    fn with_catalog<T>(&self, work: impl FnOnce(&mut Catalog) -> T) -> T {
        let mut catalog = self.catalog.lock();
        let result = work(&mut catalog);
        for module in catalog.take_new() {
            self.events.send(Event::Module(module), 0);
        }
        result
    }

    pub fn keep_dump(&self, samples: &[u8]) {
        *self.dump.lock() = samples.to_vec();
    }

    /// Appends the stacks of the newest dump, if there was one.
    pub fn write_dump(&self, has_agent: bool, report: &mut String) {
        let dump = self.dump.lock();
        if !dump.is_empty() {
            let sites = self.sites.lock();
            let mut names = Names::new(&self.catalog.lock(), &sites, &self.debug_roots);
            write_stacks(Samples(&dump), &mut names, has_agent, report);
        }
    }
}
