//! Takes what the engine has found: code, which it numbers, and samples, which it queues.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use file_server::FileServer;
use images::Cache;
use parking_lot::Mutex;
use profile::{DebugRoots, DebugStore, ModuleSource};
use protocol::{Code, Identity};
use runtimes::{Runtime, Site, SiteKey};
use sampler::Samples;

use super::code::{Catalog, Disks, Places, Sites, Symfs, Tables};
use super::event::Event;
use super::queue::{EventReceiver, EventSender, queue};
use super::stacks::{Extent, Names, write_stacks};

/// Where the guest's programs come from.
pub struct GuestFiles {
    pub server: Option<Arc<FileServer>>,
    /// The guest's paths of the folders that it can change.
    pub writable: Vec<PathBuf>,
    pub disks: Vec<PathBuf>,
}

pub struct CollectorOptions {
    /// What names the kernel's functions.
    pub kernel: ModuleSource,
    /// Where debug files lie as under `/`.
    pub roots: Vec<PathBuf>,
    pub symfs: Symfs,
    pub servers: Option<Arc<dyn DebugStore>>,
    /// Build the unwind table of each shared program as soon as the guest reads it.
    pub prebuilds_tables: bool,
    /// Wait for room in the queue, rather than lose samples.
    pub is_patient: bool,
}

pub struct Collector {
    pub events: EventSender,
    pub debug_roots: DebugRoots,
    catalog: Mutex<Catalog>,
    sites: Mutex<Sites>,
    /// The newest stacks of all vCPUs and waiting tasks.
    dump: Mutex<Vec<u8>>,
}

impl Collector {
    pub fn new(
        options: CollectorOptions,
        cache: &Cache,
        files: GuestFiles,
    ) -> Result<(Self, EventReceiver)> {
        // The host's debug files serve any guest, since they are matched by build id.
        let (roots, symfs) = (options.roots.into_iter().chain(["/".into()]), options.symfs);
        let on_host = DebugRoots::new(roots.collect()).with_store(Arc::new(symfs.clone()));
        // Tables are cached for later runs, so nothing from the guest's disks goes into them.
        let tables = Tables::new(cache.clone(), on_host.clone())?;
        let disks = Disks {
            images: files.disks,
            scratch_dir: cache.dir().to_owned(),
        };
        let debug_roots = on_host.with_store(Arc::new(disks.clone()));
        if let Some(server) = files.server.as_ref().filter(|_| options.prebuilds_tables) {
            let (prebuild, writable) = (tables.prebuilder(), files.writable.clone());
            server.on_first_read(move |_, file, path| {
                if !writable.iter().any(|folder| path.starts_with(folder)) {
                    prebuild(file, path.to_string_lossy().into_owned());
                }
            });
        }
        let places = Places {
            kernel: options.kernel,
            files: files.server,
            writable: files.writable,
            disks,
            symfs,
            servers: options.servers,
            scratch_dir: cache.dir().to_owned(),
        };
        let (events, receiver) = queue(options.is_patient);
        let collector = Self {
            events,
            debug_roots,
            catalog: Mutex::new(Catalog::new(places, tables)),
            sites: Mutex::default(),
            dump: Mutex::default(),
        };
        collector.with_catalog(|_| ());
        Ok((collector, receiver))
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
        self.write_stacks(Extent::Brief { has_agent }, report);
    }

    /// The same, leaving nothing out.
    pub fn write_whole_dump(&self, report: &mut String) {
        self.write_stacks(Extent::Whole, report);
    }

    fn write_stacks(&self, extent: Extent, report: &mut String) {
        let dump = self.dump.lock();
        if !dump.is_empty() {
            let sites = self.sites.lock();
            let mut names = Names::new(&self.catalog.lock(), &sites, &self.debug_roots);
            write_stacks(Samples(&dump), &mut names, extent, report);
        }
    }
}
