//! Introduces newly met code to the front end, which numbers it and builds its unwind table.

use std::sync::{Arc, Mutex};

use guest_walker::{
    FileKey, ModuleId, Modules, NewCode, PAGE_SIZE, PageSource, UnwindTable, VirtAddr,
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Shared, Tracer};
use crate::link::{Link, Refused};
use crate::lock;
use crate::protocol::{Blob, CHUNK_BYTES, Call, Code, Identity, Samples};

// Past these, what was learnt is forgotten, and asked for again when it is next needed.
const MAX_FILES: usize = 16 << 10;
const MAX_TABLE_BYTES: u64 = 32 << 20;
const MAX_KERNEL_LEAVES: usize = 64 << 10;

type Identified = (ModuleId, Option<Arc<UnwindTable>>);

/// Shared by all walkers, so that each table is fetched once. They come here only on a miss.
pub struct CodeRegister {
    link: Link,
    known: Mutex<Known>,
}

#[derive(Default)]
struct Known {
    files: FxHashMap<FileKey, Identified>,
    tables: FxHashMap<u32, Arc<UnwindTable>>,
    table_bytes: u64,
}

impl CodeRegister {
    pub fn new(link: Link) -> Self {
        Self {
            link,
            known: Mutex::default(),
        }
    }

    fn ask(&self, code: &NewCode) -> Result<Identity, Refused> {
        let (description, payload): (_, &[u8]) = match *code {
            NewCode::File {
                path,
                file_system,
                inode,
                size,
                ..
            } => (
                Code::File {
                    path: path.into(),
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
        match (self.link.ask(Call::Identify(description), payload)?, code) {
            (Identity::SendContents, &NewCode::File { size, contents, .. }) => {
                self.send_contents(contents, size);
                self.link.ask(Call::ContentsSent, &[])
            }
            (identity, _) => Ok(identity),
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
                    self.link.tell(Call::Contents { offset }, &run);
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
            let fetched = self.link.fetch(Blob::UnwindTable { module }, bytes).ok()?;
            known
                .tables
                .insert(module, Arc::new(UnwindTable::from_bytes(fetched).ok()?));
            known.table_bytes += bytes;
        }
        known.tables.get(&module).cloned()
    }
}

impl Modules for &CodeRegister {
    fn identify(&mut self, code: NewCode<'_>) -> Identified {
        let mut known = lock(&self.known);
        let key = if let NewCode::File { key, .. } = code {
            Some(key)
        } else {
            None
        };
        if let Some(identified) = key.and_then(|key| known.files.get(&key)) {
            return identified.clone();
        }
        let identified = match self.ask(&code) {
            Ok(Identity::Known {
                module,
                table_bytes,
            }) => (
                ModuleId(module),
                self.table(&mut known, module, table_bytes),
            ),
            _ => (ModuleId::UNKNOWN, None),
        };
        if known.files.len() >= MAX_FILES {
            known.files.clear();
        }
        known.files.extend(key.map(|key| (key, identified.clone())));
        identified
    }
}

/// Sends each sampled kernel function once, as the guest's boot-time patching left it.
#[derive(Default)]
pub struct KernelCodeCapture {
    leaves: FxHashSet<(u32, u64)>,
    functions: FxHashSet<(u32, u64)>,
}

impl KernelCodeCapture {
    pub fn capture(&mut self, samples: Samples, tracer: &mut Tracer) {
        let Shared { ram, code, .. } = tracer.shared;
        if self.leaves.len() >= MAX_KERNEL_LEAVES {
            *self = Self::default();
        }
        for leaf in samples.filter_map(|(_, frames)| frames.first()) {
            if leaf.is_kernel()
                && self.leaves.insert((leaf.module, leaf.offset))
                && let Some(function) =
                    tracer
                        .walker
                        .kernel_function(ram, VirtAddr(leaf.address), &mut &*code)
                && self.functions.insert((function.module.0, function.offset))
                && let Some(bytes) = tracer.walker.kernel_code(ram, &function)
            {
                let (module, offset) = (function.module.0, function.offset);
                code.link.tell(Call::KernelCode { module, offset }, &bytes);
            }
        }
    }
}
