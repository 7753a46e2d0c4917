//! Keeps what the readers saw in a walk, and shows it to them again with no process running.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use guest_walker::{
    End, Guide, GuidedFrame, Interest, Mapping, ModuleId, Place, Process, Step, UnwindTable,
    VirtAddr,
};
use runtimes::{Register, Runtime, Runtimes};
use serde::{Deserialize, Serialize};

use crate::stack::DEPTH;

/// Memory is kept in blocks of this many bytes.
pub const BLOCK: usize = 32;

/// Some walks of one process.
#[derive(Clone, Serialize, Deserialize)]
pub struct Capture {
    pub module: ModuleId,
    pub runtime: Arc<Runtime>,
    pub walks: Vec<CapturedWalk>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct CapturedWalk {
    pub events: Vec<Event>,
    pub blocks: BTreeMap<u64, [u8; BLOCK]>,
    pub thread_pointer: Option<VirtAddr>,
    file_code: Vec<Mapping>,
}

/// A call to the guide.
#[derive(Clone, Serialize, Deserialize)]
pub enum Event {
    Enter(Mapping),
    Note(Place),
    Step(Box<GuidedFrame>, Step),
    Finish(usize, End),
}

/// Fills `into` from blocks of `N` bytes, which `block` gives by their addresses.
pub(crate) fn by_block<const N: usize>(
    VirtAddr(mut at): VirtAddr,
    mut into: &mut [u8],
    mut block: impl FnMut(u64) -> Option<[u8; N]>,
) -> Option<()> {
    while !into.is_empty() {
        let within = usize::try_from(at % N as u64).ok()?;
        let (now, later) = into.split_at_mut(into.len().min(N - within));
        now.copy_from_slice(&block(at - within as u64)?[within..within + now.len()]);
        (at, into) = (at.wrapping_add(now.len() as u64), later);
    }
    Some(())
}

impl Capture {
    pub fn folder() -> PathBuf {
        Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/captures")
    }

    /// Those whose names start with `prefix`, each with its name.
    pub fn stored(prefix: &str) -> Vec<(String, Self)> {
        let mut captures: Vec<_> = (std::fs::read_dir(Self::folder()).unwrap().flatten())
            .map(|entry| (entry.file_name().into_string().unwrap(), entry.path()))
            .filter(|(name, _)| name.starts_with(prefix))
            .map(|(name, path)| {
                let bytes = zstd::decode_all(&std::fs::read(path).unwrap()[..]).unwrap();
                let capture = postcard::from_bytes(&bytes)
                    .unwrap_or_else(|_| panic!("{name} is stale: see runtimes/README.md"));
                (name, capture)
            })
            .collect();
        captures.sort_by(|a, b| a.0.cmp(&b.0));
        captures
    }

    pub fn store(&self, name: &str) {
        let bytes = zstd::encode_all(&postcard::to_stdvec(self).unwrap()[..], 19).unwrap();
        std::fs::write(Self::folder().join(format!("{name}.zst")), bytes).unwrap();
    }

    /// Returns whether the readers stepped as they did then, and how that walk ended.
    pub fn replay(&self, walk: &CapturedWalk, runtimes: &mut Runtimes) -> (bool, Option<End>) {
        let (mut guide, mut process) = (runtimes.guide(self, DEPTH), Replayed(walk));
        let (mut is_same, mut ended) = (true, None);
        for event in &walk.events {
            match event {
                Event::Enter(mapping) => drop(guide.enter(&mut process, mapping)),
                Event::Note(place) => guide.note(*place),
                Event::Step(frame, step) => is_same &= guide.step(&process, frame) == *step,
                &Event::Finish(frames, end) => {
                    guide.finish(&mut process, frames, end);
                    ended = Some(end);
                }
            }
        }
        (is_same, ended)
    }
}

impl Register for Capture {
    fn runtime_in(&self, module: ModuleId) -> Option<Arc<Runtime>> {
        (module == self.module).then(|| self.runtime.clone())
    }
}

struct Replayed<'a>(&'a CapturedWalk);

impl Process for Replayed<'_> {
    fn read_u64(&self, at: VirtAddr) -> Option<u64> {
        self.read_word(at)
    }

    fn read_code(&self, at: VirtAddr, into: &mut [u8]) -> Option<()> {
        by_block(at, into, |start| self.0.blocks.get(&start).copied())
    }

    fn mapping(&mut self, _: VirtAddr) -> Option<Mapping> {
        None
    }

    fn table(&self, _: u32) -> Option<&UnwindTable> {
        None
    }

    fn next_file_code(&mut self, from: VirtAddr) -> Option<Mapping> {
        self.0.file_code.iter().copied().find(|it| it.start >= from)
    }

    fn thread_pointer(&self) -> Option<VirtAddr> {
        self.0.thread_pointer
    }

    fn identity(&self) -> Option<u64> {
        Some(1)
    }
}

/// A guide that passes everything on to another, and keeps it.
pub(crate) struct Capturing<G> {
    guide: G,
    walk: RefCell<CapturedWalk>,
}

impl<G> Capturing<G> {
    pub fn new(guide: G) -> Self {
        let walk = RefCell::default();
        Self { guide, walk }
    }

    pub fn into_walk(self) -> CapturedWalk {
        self.walk.into_inner()
    }

    /// Runs `work` on a stand-in that fetches what it lacks from `process`.
    fn watch<P: Process, T>(
        &mut self,
        process: &P,
        work: impl FnOnce(&mut G, &mut Watched<'_, P>) -> T,
    ) -> T {
        self.walk.get_mut().thread_pointer = process.thread_pointer();
        let walk = &self.walk;
        work(&mut self.guide, &mut Watched { process, walk })
    }
}

impl<G: Guide> Guide for Capturing<G> {
    fn enter(&mut self, process: &mut impl Process, mapping: &Mapping) -> Interest {
        let first = process.next_file_code(VirtAddr(0));
        let walk = self.walk.get_mut();
        walk.file_code =
            std::iter::successors(first, |last| process.next_file_code(last.end)).collect();
        walk.events.push(Event::Enter(*mapping));
        self.watch(process, |guide, process| guide.enter(process, mapping))
    }

    fn note(&mut self, place: Place) {
        self.walk.get_mut().events.push(Event::Note(place));
        self.guide.note(place);
    }

    fn step(&mut self, process: &impl Process, frame: &GuidedFrame) -> Step {
        let step = self.watch(process, |guide, process| guide.step(process, frame));
        (self.walk.get_mut().events).push(Event::Step(Box::new(*frame), step));
        step
    }

    fn finish(&mut self, process: &mut impl Process, frames: usize, end: End) {
        self.walk.get_mut().events.push(Event::Finish(frames, end));
        self.watch(process, |guide, process| guide.finish(process, frames, end));
    }
}

struct Watched<'a, P> {
    process: &'a P,
    walk: &'a RefCell<CapturedWalk>,
}

impl<P: Process> Process for Watched<'_, P> {
    fn read_u64(&self, at: VirtAddr) -> Option<u64> {
        self.read_word(at)
    }

    fn read_code(&self, at: VirtAddr, into: &mut [u8]) -> Option<()> {
        by_block(at, into, |start| {
            let mut block = [0; BLOCK];
            self.process.read_data(VirtAddr(start), &mut block)?;
            Some(*self.walk.borrow_mut().blocks.entry(start).or_insert(block))
        })
    }

    fn mapping(&mut self, _: VirtAddr) -> Option<Mapping> {
        None
    }

    fn table(&self, _: u32) -> Option<&UnwindTable> {
        None
    }

    fn next_file_code(&mut self, from: VirtAddr) -> Option<Mapping> {
        Replayed(&self.walk.borrow()).next_file_code(from)
    }

    fn thread_pointer(&self) -> Option<VirtAddr> {
        self.process.thread_pointer()
    }

    fn identity(&self) -> Option<u64> {
        Some(1)
    }
}
