//! Numbers each piece of code, and finds the file that it came from.

use std::collections::HashMap;
use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use file_server::FileServer;
use guest_walker::{ModuleId, PAGE_SIZE, Symbol};
use profile::{BuildPart, DebugStore, Image, ModuleSource, SymbolTable};
use protocol::{Code, Identity};
use runtimes::Runtime;
use sha2::{Digest, Sha256};

use super::archive;
use super::disks::Disks;
use super::elf::{Program, holds_generated_code};
use super::guest_copy::{GuestCopy, IN_MEMORY};
use super::partial::Partial;
use super::symfs::Symfs;
use super::tables::{FileVersion, Table, Tables, Walkable};

// Past these, new code goes unnamed.
const MAX_MODULES: usize = 1 << 16;
const MAX_COPIED_BYTES: u64 = 16 << 30;
const MAX_KERNEL_MODULE_SYMBOLS: usize = 1 << 20;

#[derive(Clone)]
pub struct Module {
    /// A path, or a name in brackets.
    pub name: String,
    pub source: ModuleSource,
    pub runtime: Option<Arc<Runtime>>,
    /// The guest has only some of it in memory, and names or unwind rules are in the rest.
    pub is_partial: bool,
}

/// Where code can be found.
pub struct Places {
    pub kernel: ModuleSource,
    pub files: Option<Arc<FileServer>>,
    /// The guest's paths of the folders that it can change.
    pub writable: Vec<PathBuf>,
    pub disks: Disks,
    pub symfs: Symfs,
    /// Asked for a program that is nowhere else. No vCPU may be waiting for that.
    pub servers: Option<Arc<dyn DebugStore>>,
    pub scratch_dir: PathBuf,
}

#[derive(PartialEq, Eq, Hash)]
enum Key {
    HostFile(String, FileVersion),
    Digest([u8; 32]),
    Generated(String),
}

pub struct Catalog {
    places: Places,
    tables: Arc<Tables>,
    /// By id.
    modules: Vec<(Module, Option<Table>)>,
    ids: HashMap<Key, u32>,
    announced: usize,
    /// With where in it the program starts.
    receiving: Option<(GuestCopy, u64)>,
    copied_bytes: u64,
    listed_symbols: usize,
}

pub const NAMELESS: ModuleSource = ModuleSource::Unknown {
    build_id: Vec::new(),
};
const UNKNOWN: Identity = Identity::Known {
    module: ModuleId::UNKNOWN.0,
    table_bytes: 0,
    has_runtime: false,
};

pub fn symbol_table(symbols: &[Symbol]) -> Arc<SymbolTable> {
    Arc::new(
        symbols
            .iter()
            .map(|symbol| (symbol.address, symbol.size, &symbol.name))
            .collect(),
    )
}

impl Catalog {
    pub fn new(places: Places, tables: Arc<Tables>) -> Self {
        // In the order of the walker's reserved ids.
        let reserved = [
            ("[unknown]", NAMELESS),
            ("[kernel]", places.kernel.clone()),
            ("[jit]", ModuleSource::Jit),
        ];
        let modules = reserved.map(|(name, source)| {
            (
                Module {
                    name: name.into(),
                    source,
                    runtime: None,
                    is_partial: false,
                },
                None,
            )
        });
        Self {
            places,
            tables,
            modules: modules.into(),
            ids: HashMap::new(),
            announced: 0,
            receiving: None,
            copied_bytes: 0,
            listed_symbols: 0,
        }
    }

    /// In the order of their ids.
    pub fn modules(&self) -> impl Iterator<Item = &Module> {
        self.modules.iter().map(|(module, _)| module)
    }

    /// The modules that have been added since the last call.
    pub fn take_new(&mut self) -> impl Iterator<Item = Module> {
        let first = std::mem::replace(&mut self.announced, self.modules.len());
        self.modules().skip(first).cloned()
    }

    pub fn read_table(&self, id: u32, offset: u64, into: &mut [u8]) -> Result<()> {
        let table = self
            .modules
            .get(id as usize)
            .and_then(|(_, table)| table.as_ref());
        Ok(table.context("it has none")?.read_exact_at(into, offset)?)
    }

    /// `None` if the host's file is not what the guest has mapped.
    pub fn shared_page(&self, inode: u64, size: u64, offset: u64) -> Option<Vec<u8>> {
        let (file, _) = self.places.files.as_ref()?.file(inode)?;
        FileVersion::of(&file).filter(|version| version.size == size)?;
        let length = usize::try_from(size.checked_sub(offset)?)
            .ok()?
            .min(PAGE_SIZE);
        let mut page = vec![0; PAGE_SIZE];
        file.read_exact_at(&mut page[..length], offset).ok()?;
        Some(page)
    }

    pub fn identify(&mut self, code: Code, payload: &[u8]) -> Identity {
        match code {
            Code::File {
                path,
                stored_path,
                file_system,
                inode,
                size,
                member,
                is_program,
            } => {
                let shared = self
                    .places
                    .files
                    .as_ref()
                    .filter(|_| file_system == "virtiofs");
                (shared.and_then(|files| files.file(inode)))
                    .and_then(|(file, path)| self.identify_shared(file, &path, size, member))
                    .unwrap_or_else(|| {
                        match is_program.unwrap_or(!IN_MEMORY.contains(&&*file_system)) {
                            true => self.ask_for_contents(
                                (path, stored_path),
                                &file_system,
                                size,
                                member,
                            ),
                            false => self.identify_generated(String::from_utf8_lossy(&path).into()),
                        }
                    })
            }
            Code::Vdso => self
                .identify_copy("[vdso]".into(), payload)
                .unwrap_or(UNKNOWN),
            Code::KernelModule { name, symbols } => {
                self.identify_listed(format!("[{name}]"), symbols)
            }
            Code::Bpf { name, size } => self.identify_listed(
                "[bpf]".into(),
                vec![Symbol {
                    address: 0,
                    size,
                    name,
                }],
            ),
        }
    }

    /// `None` if the host's file is not what the guest has mapped.
    fn identify_shared(
        &mut self,
        file: File,
        path: &std::path::Path,
        size: u64,
        member: u64,
    ) -> Option<Identity> {
        let version = FileVersion::of(&file).filter(|version| version.size == size)?;
        let name = path.to_string_lossy().into_owned();
        if member > 0 {
            let (name, contents) = archive::member(file, &name, member)?;
            return self.identify_copy(name, contents);
        }
        if holds_generated_code(&file) {
            return Some(self.identify_generated(name));
        }
        // The guest could rewrite this one before its symbols are read.
        if self
            .places
            .writable
            .iter()
            .any(|folder| path.starts_with(folder))
        {
            return self.identify_copy(name, file.take(size));
        }
        let key = Key::HostFile(name.clone(), version);
        Some(self.find_or_add(key, name, |catalog, name| catalog.elf(file, name, true)))
    }

    fn identify_copy(&mut self, name: String, mut contents: impl Read) -> Option<Identity> {
        let mut file = tempfile::tempfile_in(&self.places.scratch_dir).ok()?;
        let mut digest = Sha256::new_with_prefix(&name);
        let mut buffer = vec![0; 64 << 10];
        while let length @ 1.. = contents.read(&mut buffer).ok()? {
            self.spend_scratch(length as u64)?;
            digest.update(&buffer[..length]);
            file.write_all(&buffer[..length]).ok()?;
        }
        let key = Key::Digest(digest.finalize().into());
        Some(self.find_or_add(key, name, |catalog, name| catalog.elf(file, name, false)))
    }

    fn identify_generated(&mut self, name: String) -> Identity {
        self.find_or_add(Key::Generated(name.clone()), name, |_, _| {
            (ModuleSource::Jit, Walkable::default())
        })
    }

    fn identify_listed(&mut self, name: String, symbols: Vec<Symbol>) -> Identity {
        let listing = postcard::to_stdvec(&(&name, &symbols)).unwrap_or_default();
        self.find_or_add(
            Key::Digest(Sha256::digest(listing).into()),
            name,
            |catalog, _| {
                catalog.listed_symbols += symbols.len();
                let fits = catalog.listed_symbols <= MAX_KERNEL_MODULE_SYMBOLS;
                (
                    if fits {
                        ModuleSource::Symbols(symbol_table(&symbols))
                    } else {
                        NAMELESS
                    },
                    Walkable::default(),
                )
            },
        )
    }

    fn ask_for_contents(
        &mut self,
        (path, stored_path): (Vec<u8>, Option<Vec<u8>>),
        file_system: &str,
        size: u64,
        member: u64,
    ) -> Identity {
        let name = String::from_utf8_lossy(&path).into_owned();
        self.receiving = GuestCopy::new(path, file_system, size, &self.places.scratch_dir)
            .map(|copy| (copy.stored_at(stored_path), member));
        if self.receiving.is_some() && self.spend_scratch(size).is_some() {
            return Identity::SendContents;
        }
        self.receiving = None;
        self.find_or_add(Key::Digest(Sha256::digest(&name).into()), name, |_, _| {
            (NAMELESS, Walkable::default())
        })
    }

    pub fn receive_contents(&mut self, offset: u64, bytes: &[u8]) {
        if let Some((copy, _)) = &mut self.receiving {
            copy.receive(offset, bytes);
        }
    }

    pub fn identify_received(&mut self) -> Identity {
        let Some((copy, member)) = self.receiving.take() else {
            return UNKNOWN;
        };
        if member > 0 {
            let name = copy.name();
            // What the guest has not read stays empty, but it has read all that it loaded the library by.
            let (Ok(file) | Err(Partial { file, .. })) = copy.complete(&self.places.disks);
            return (archive::member(file, &name, member))
                .and_then(|(name, contents)| self.identify_copy(name, contents))
                .unwrap_or(UNKNOWN);
        }
        let mut is_partial = false;
        let identity = self.find_or_add(
            Key::Digest(copy.digest()),
            copy.name(),
            |catalog, name| match copy.complete(&catalog.places.disks) {
                Ok(whole) if holds_generated_code(&whole) => {
                    (ModuleSource::Jit, Walkable::default())
                }
                Ok(whole) => catalog.elf(whole, name, false),
                Err(part) => match catalog.same_build(&part.file) {
                    Some(found) => catalog.elf(found, name, true),
                    None => {
                        let has_lost = part.mend();
                        is_partial = has_lost != Some(false);
                        match has_lost {
                            Some(_) => catalog.elf(part.file, name, false),
                            None => (NAMELESS, Walkable::default()),
                        }
                    }
                },
            },
        );
        if let Some((newest, _)) = self.modules.last_mut().filter(|_| is_partial) {
            newest.is_partial = true;
        }
        identity
    }

    /// A whole copy of the program that starts as `part` does.
    fn same_build(&self, part: &File) -> Option<File> {
        self.places.symfs.find(part).or_else(|| {
            let (servers, build_id) = (
                self.places.servers.as_ref()?,
                Program::read(part)?.build_id?,
            );
            match servers.of_build(&build_id, BuildPart::Program)? {
                Image::File(file) => file.try_clone().ok(),
                Image::Bytes(_) => None,
            }
        })
    }

    fn spend_scratch(&mut self, bytes: u64) -> Option<()> {
        self.copied_bytes =
            Some(self.copied_bytes + bytes).filter(|&all| all <= MAX_COPIED_BYTES)?;
        Some(())
    }

    /// A `--symfs` copy of the same build is taken instead if it holds more.
    fn elf(&self, file: File, name: &str, from_host: bool) -> (ModuleSource, Walkable) {
        let size = |file: &File| file.metadata().map_or(0, |found| found.len());
        let fuller = self
            .places
            .symfs
            .find(&file)
            .filter(|other| size(other) > size(&file));
        let (file, from_host) = fuller.map_or((file, from_host), |fuller| (fuller, true));
        let walkable = if from_host {
            self.tables.of_host_file(&file, name)
        } else {
            self.tables.of_guest_file(&file, name)
        };
        (ModuleSource::Elf(file.into()), walkable)
    }

    fn find_or_add(
        &mut self,
        key: Key,
        name: String,
        load: impl FnOnce(&mut Self, &str) -> (ModuleSource, Walkable),
    ) -> Identity {
        let module = match (self.ids.get(&key), u32::try_from(self.modules.len())) {
            (Some(&id), _) => id,
            (None, Ok(id)) if self.modules.len() < MAX_MODULES => {
                let (source, Walkable { table, runtime }) = load(self, &name);
                let table_bytes = table.as_ref().map(Table::len);
                tracing::debug!(id, table_bytes, "a stack passes through {name:?}");
                self.modules.push((
                    Module {
                        name,
                        source,
                        runtime,
                        is_partial: false,
                    },
                    table,
                ));
                self.ids.insert(key, id);
                id
            }
            _ => return UNKNOWN,
        };
        let (Module { runtime, .. }, table) = &self.modules[module as usize];
        Identity::Known {
            module,
            table_bytes: table.as_ref().map_or(0, Table::len),
            has_runtime: runtime.is_some(),
        }
    }
}
