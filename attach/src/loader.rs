//! Reads newly met code on a thread of its own.
//!
//! Copying a program and building its unwind table can take seconds. Neither someone else's guest nor the
//! next sample may wait for that, so until then a stack ends at a stand-in.

use std::cell::Cell;
use std::collections::{HashMap, VecDeque};
use std::hash::BuildHasher;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use guest_walker::{FileKey, ModuleId, NewCode, PAGE_SIZE, PageSource, PhysicalMemory};
use guest_walker::{Symbol, VirtAddr, Walker};
use parking_lot::{Condvar, Mutex, MutexGuard};
use protocol::{CodeSource, KnownCode};
use sampler::Identified;

/// Past this many, new code is asked for when it is next met.
const MAX_WAITING: usize = 256;
/// Past these, what was read is forgotten.
const MAX_KNOWN: usize = 16 << 10;
const MAX_TABLE_BYTES: usize = 64 << 20;

thread_local! {
    /// How many loads were done when this thread was first given the stand-in.
    static STAND_IN_SINCE: Cell<Option<u64>> = const { Cell::new(None) };
}

/// [`NewCode`] that outlives its walk.
#[derive(Hash)]
enum Wanted {
    File {
        key: FileKey,
        member: u64,
        path: Vec<u8>,
        stored_path: Option<Vec<u8>>,
        file_system: String,
        pages: Option<VirtAddr>,
    },
    Vdso(Vec<u8>),
    KernelModule(String, Vec<Symbol>),
    Bpf(String, u64),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Key {
    File(FileKey, u64),
    Hash(u64),
}

impl Wanted {
    fn of(code: NewCode<'_>, member: u64) -> Self {
        match code {
            NewCode::File {
                key,
                path,
                file_system,
                contents,
                ..
            } => Self::File {
                key,
                member,
                path: path.into(),
                stored_path: contents.stored_path(),
                file_system: file_system.into(),
                pages: contents.origin(),
            },
            NewCode::Vdso { image } => Self::Vdso(image.into()),
            NewCode::KernelModule { name, symbols, .. } => {
                Self::KernelModule(name.into(), symbols.into())
            }
            NewCode::Bpf { name, size, .. } => Self::Bpf(name.into(), size),
        }
    }
}

/// A file's pages, read while the guest runs on.
struct LivePages<'a, M> {
    walker: &'a Walker,
    memory: &'a M,
    origin: Option<VirtAddr>,
    stored_path: &'a Option<Vec<u8>>,
}

impl<M: PhysicalMemory> PageSource for LivePages<'_, M> {
    fn read_page(&self, index: u64, into: &mut [u8; PAGE_SIZE]) -> Option<()> {
        self.walker
            .read_cached_page(self.memory, self.origin?, index, into)
    }

    fn stored_path(&self) -> Option<Vec<u8>> {
        self.stored_path.clone()
    }
}

#[derive(Default)]
struct State {
    /// `None` for those that are waiting.
    known: HashMap<Key, Option<Identified>>,
    table_bytes: usize,
    waiting: VecDeque<(Key, Wanted)>,
    is_busy: bool,
    is_over: bool,
}

pub struct Loader<S> {
    pub code: KnownCode<S>,
    stand_in: ModuleId,
    state: Mutex<State>,
    changed: Condvar,
    loads: AtomicU64,
}

impl<S: CodeSource> Loader<S> {
    pub fn new(source: S) -> Self {
        let code = KnownCode::new(source);
        let everything = Symbol {
            address: 0,
            size: u64::MAX,
            name: "[code that was still being read]".into(),
        };
        let stand_in = NewCode::KernelModule {
            name: "unread",
            base: 0,
            size: everything.size,
            symbols: &[everything],
        };
        Self {
            stand_in: code.identify(stand_in, 0).0,
            code,
            state: Mutex::default(),
            changed: Condvar::new(),
            loads: AtomicU64::new(0),
        }
    }

    /// It never waits.
    pub fn identify(&self, code: NewCode<'_>, member: u64) -> Identified {
        let wanted = Wanted::of(code, member);
        let mut state = self.state.lock();
        let key = match wanted {
            Wanted::File { key, .. } => Key::File(key, member),
            _ => Key::Hash(state.known.hasher().hash_one(&wanted)),
        };
        match state.known.get(&key) {
            Some(Some(identified)) => return identified.clone(),
            None if state.waiting.len() < MAX_WAITING => {
                state.known.insert(key, None);
                state.waiting.push_back((key, wanted));
                self.changed.notify_all();
            }
            _ => {}
        }
        STAND_IN_SINCE.set(STAND_IN_SINCE.get().or(Some(self.loads.load(Relaxed))));
        (self.stand_in, None)
    }

    /// Whether this thread's walker must now forget the code that it knows, since some was a stand-in.
    pub fn has_better_answers(&self) -> bool {
        let has_better = (STAND_IN_SINCE.get()).is_some_and(|it| it != self.loads.load(Relaxed));
        if has_better {
            STAND_IN_SINCE.set(None);
        }
        has_better
    }

    /// The same, once all that was asked for has been read.
    pub fn wait_for_better_answers(&self) -> bool {
        (self.changed).wait_while(&mut self.state.lock(), |it| {
            it.is_busy || !it.waiting.is_empty()
        });
        self.has_better_answers()
    }

    /// Reads what is asked for, until [`end`](Self::end).
    pub fn run(&self, walker: &Walker, memory: &impl PhysicalMemory) {
        let mut state = self.state.lock();
        while !state.is_over {
            let Some((key, wanted)) = state.waiting.pop_front() else {
                self.changed.wait(&mut state);
                continue;
            };
            state.is_busy = true;
            let identified =
                MutexGuard::unlocked(&mut state, || self.load(&wanted, walker, memory));
            if state.known.len() >= MAX_KNOWN || state.table_bytes >= MAX_TABLE_BYTES {
                state.known.retain(|_, answer| answer.is_none());
                state.table_bytes = 0;
            }
            state.table_bytes += identified.1.as_ref().map_or(0, |it| it.as_bytes().len());
            state.known.insert(key, Some(identified));
            state.is_busy = false;
            self.loads.fetch_add(1, Relaxed);
            self.changed.notify_all();
        }
    }

    pub fn end(&self) {
        self.state.lock().is_over = true;
        self.changed.notify_all();
    }

    fn load(&self, wanted: &Wanted, walker: &Walker, memory: &impl PhysicalMemory) -> Identified {
        memory.refresh();
        let contents;
        let (code, member) = match wanted {
            Wanted::File {
                key,
                member,
                path,
                stored_path,
                file_system,
                pages,
            } => {
                contents = LivePages {
                    walker,
                    memory,
                    origin: *pages,
                    stored_path,
                };
                let (inode, size) = (key.inode(), key.size());
                (
                    NewCode::File {
                        key: *key,
                        path,
                        file_system,
                        inode,
                        size,
                        contents: &contents,
                    },
                    *member,
                )
            }
            Wanted::Vdso(image) => (NewCode::Vdso { image }, 0),
            Wanted::KernelModule(name, symbols) => (
                NewCode::KernelModule {
                    name,
                    base: 0,
                    size: 0,
                    symbols,
                },
                0,
            ),
            &Wanted::Bpf(ref name, size) => (
                NewCode::Bpf {
                    name,
                    base: 0,
                    size,
                },
                0,
            ),
        };
        self.code.identify(code, member)
    }
}
