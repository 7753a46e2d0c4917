//! Introduces newly met code to the front end, which numbers it and builds its unwind table.

use std::sync::Arc;

use guest_walker::{FileKey, ModuleId, NewCode, PAGE_SIZE, PageSource, UnwindTable};
use parking_lot::Mutex;
use runtimes::Runtime;
use rustc_hash::FxHashMap;
use sampler::Identified;

use crate::{CHUNK_BYTES, Code, Identity};

// Past these, what was learnt is forgotten, and asked for again when it is next needed.
const MAX_FILES: usize = 16 << 10;
const MAX_TABLE_BYTES: u64 = 32 << 20;
/// Past this many, a runtime is not read.
const MAX_RUNTIMES: usize = 256;

/// The front end, by the [`calls`](crate::calls) of the same names. `None` means that it has failed.
pub trait CodeSource {
    fn identify(&self, code: Code, image: &[u8]) -> Option<Identity>;

    fn contents(&self, offset: u64, bytes: &[u8]);

    fn contents_sent(&self) -> Option<Identity>;

    fn unwind_table(&self, module: u32, bytes: u64) -> Option<Vec<u8>>;

    fn runtime(&self, module: u32) -> Option<Runtime>;
}

/// Shared by all walkers, so that each table is fetched once. They come here only on a miss.
pub struct KnownCode<S> {
    source: S,
    known: Mutex<Known>,
    runtimes: Mutex<FxHashMap<ModuleId, Arc<Runtime>>>,
}

#[derive(Default)]
struct Known {
    /// By file, and where in it the program starts.
    files: FxHashMap<(FileKey, u64), Identified>,
    tables: FxHashMap<u32, Arc<UnwindTable>>,
    table_bytes: u64,
}

fn is_program(contents: &dyn PageSource, start: u64) -> Option<bool> {
    let mut page = [0; PAGE_SIZE];
    contents.read_page(start / PAGE_SIZE as u64, &mut page)?;
    Some(crate::is_program(&page))
}

impl<S: CodeSource> KnownCode<S> {
    pub fn new(source: S) -> Self {
        Self {
            source,
            known: Mutex::default(),
            runtimes: Mutex::default(),
        }
    }

    fn ask(&self, code: &NewCode, member: u64) -> Option<Identity> {
        let (description, image): (_, &[u8]) = match *code {
            NewCode::File {
                path,
                file_system,
                inode,
                size,
                contents,
                ..
            } => (
                Code::File {
                    member,
                    is_program: is_program(contents, member),
                    path: path.into(),
                    stored_path: contents.stored_path(),
                    file_system: file_system.into(),
                    inode,
                    size,
                },
                &[],
            ),
            NewCode::Vdso { image } => (Code::Vdso, image),
            NewCode::KernelModule { name, symbols, .. } => (
                Code::KernelModule {
                    name: name.into(),
                    symbols: symbols.into(),
                },
                &[],
            ),
            NewCode::Bpf { name, size, .. } => (
                Code::Bpf {
                    name: name.into(),
                    size,
                },
                &[],
            ),
        };
        match (self.source.identify(description, image)?, code) {
            (Identity::SendContents, &NewCode::File { size, contents, .. }) => {
                self.send_contents(contents, size);
                self.source.contents_sent()
            }
            (identity, _) => Some(identity),
        }
    }

    /// Sends each run of pages that the guest has in memory.
    fn send_contents(&self, contents: &dyn PageSource, size: u64) {
        let pages = size.div_ceil(PAGE_SIZE as u64);
        let (mut run, mut page) = (Vec::new(), [0; PAGE_SIZE]);
        let mut offset = 0;
        for index in 0..pages {
            let present = contents.read_page(index, &mut page).is_some();
            if present {
                run.extend_from_slice(&page);
            }
            if !present || run.len() == CHUNK_BYTES || index + 1 == pages {
                if !run.is_empty() {
                    self.source.contents(offset, &run);
                }
                run.clear();
                offset = (index + 1) * PAGE_SIZE as u64;
            }
        }
    }

    fn table(&self, known: &mut Known, module: u32, bytes: u64) -> Option<Arc<UnwindTable>> {
        if bytes > 0 && !known.tables.contains_key(&module) {
            if known.table_bytes > MAX_TABLE_BYTES {
                *known = Known::default();
            }
            let fetched = self.source.unwind_table(module, bytes)?;
            known
                .tables
                .insert(module, Arc::new(UnwindTable::from_bytes(fetched).ok()?));
            known.table_bytes += bytes;
        }
        known.tables.get(&module).cloned()
    }

    fn fetch_runtime(&self, module: u32) {
        if self.runtimes.lock().len() < MAX_RUNTIMES
            && let Some(runtime) = self.source.runtime(module)
        {
            self.runtimes
                .lock()
                .insert(ModuleId(module), runtime.into());
        }
    }

    pub fn runtime_in(&self, module: ModuleId) -> Option<Arc<Runtime>> {
        self.runtimes.lock().get(&module).cloned()
    }

    pub fn identify(&self, code: NewCode<'_>, member: u64) -> Identified {
        let mut known = self.known.lock();
        let key = if let NewCode::File { key, .. } = code {
            Some((key, member))
        } else {
            None
        };
        if let Some(identified) = key.and_then(|key| known.files.get(&key)) {
            return identified.clone();
        }
        let identified = match self.ask(&code, member) {
            Some(Identity::Known {
                module,
                table_bytes,
                has_runtime,
            }) => {
                if has_runtime {
                    self.fetch_runtime(module);
                }
                (
                    ModuleId(module),
                    self.table(&mut known, module, table_bytes),
                )
            }
            _ => (ModuleId::UNKNOWN, None),
        };
        if known.files.len() >= MAX_FILES {
            known.files.clear();
        }
        known.files.extend(key.map(|key| (key, identified.clone())));
        identified
    }
}
