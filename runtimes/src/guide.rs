//! Takes part in a walk: finds the runtimes of its process, and hands each its frames.

use std::sync::Arc;

use guest_walker::{
    End, Guide, GuidedFrame, Interest, Mapping, ModuleId, Place, Process, Step, VirtAddr,
};
use rustc_hash::FxHashMap;

use crate::memory::{Address, Fuel, Memory};
use crate::reader::{NativeStack, Reader};
use crate::sites::Sites;
use crate::walk::{Found, Walk};
use crate::{Language, Runtime, ScriptFrame, Site, SiteKey};

/// Past this many, all are forgotten, and found again when they are next met.
const MAX_PROCESSES: usize = 256;
const MAX_READERS: usize = 4;
const MAX_MODULES: usize = 1 << 16;
const MAX_SEARCHED_MAPPINGS: usize = 4096;
/// A process with generated code and no runtime is searched again after twice as many walks, up to this.
const MAX_SEARCH_GAP: u32 = 4096;

/// Whoever numbers the modules.
pub trait Register {
    fn runtime_in(&self, module: ModuleId) -> Option<Arc<Runtime>>;
}

/// Finds scripts' frames. Each thread that walks stacks has its own.
///
/// Its caches are bounded, and once they are warm a walk allocates nothing.
#[derive(Default)]
pub struct Runtimes {
    /// By id, for those that have been asked about.
    modules: Vec<Option<Option<Arc<Runtime>>>>,
    /// Indices into `processes`, by identity.
    indices: FxHashMap<u64, usize>,
    processes: Vec<Attached>,
    sites: Sites,
    found: Found,
    /// Of the frames since the walk last entered a mapping.
    places: Vec<Place>,
}

/// One process.
#[derive(Default)]
struct Attached {
    identity: u64,
    readers: Vec<Reading>,
    walks_until_search: u32,
    search_gap: u32,
}

/// One runtime in it.
struct Reading {
    module: ModuleId,
    bias: u64,
    language: Language,
    reader: Box<dyn Reader>,
    places: Vec<Place>,
    takes_part: bool,
}

impl Runtimes {
    /// The guide for one walk, which may find `depth` functions.
    pub fn guide<'a>(&'a mut self, register: &'a dyn Register, depth: usize) -> impl Guide + 'a {
        self.places.clear();
        let found = &mut self.found;
        found.frames.clear();
        (found.room, found.overflow, found.has_unreadable) = (depth, None, false);
        Guided {
            runtimes: self,
            register,
            process: None,
            reader: None,
            has_met_generated_code: false,
            thread_pointer: None,
            fuel: Fuel::default(),
        }
    }

    fn index_of(&mut self, identity: u64) -> usize {
        if self.processes.len() >= MAX_PROCESSES && !self.indices.contains_key(&identity) {
            self.processes.clear();
            self.indices.clear();
        }
        *self.indices.entry(identity).or_insert_with(|| {
            self.processes.push(Attached {
                identity,
                ..Attached::default()
            });
            self.processes.len() - 1
        })
    }

    /// Of the last walk, from the leaf up.
    pub fn frames(&self) -> &[ScriptFrame] {
        &self.found.frames
    }

    /// The native frame of the last walk that executes more functions than there was room for.
    pub fn overflow(&self) -> Option<usize> {
        self.found.overflow
    }

    /// Whether the last walk has a frame named [`Site::UNREADABLE`].
    pub fn has_unreadable(&self) -> bool {
        self.found.has_unreadable
    }

    /// The sites that walks have met since this was last emptied. One may come more than once.
    pub fn new_sites(&mut self) -> &mut Vec<(SiteKey, Site)> {
        &mut self.sites.news
    }

    /// Drops the new sites, for a caller that has no room. Each is new again when it is next met.
    pub fn forget_sites(&mut self) {
        self.sites.news.clear();
        self.sites.forget();
    }
}

struct Guided<'a> {
    runtimes: &'a mut Runtimes,
    register: &'a dyn Register,
    /// An index into `processes`, once the walk has met a runtime or generated code.
    process: Option<usize>,
    /// An index into its `readers`, while the walk is in that one's file.
    reader: Option<usize>,
    has_met_generated_code: bool,
    thread_pointer: Option<Address>,
    fuel: Fuel,
}

impl Guided<'_> {
    #[inline(always)]
    fn runtime_in(&mut self, module: ModuleId) -> Option<&Arc<Runtime>> {
        let id = module.0 as usize;
        if self.runtimes.modules.get(id).is_none_or(Option::is_none) {
            self.ask_about(module);
        }
        self.runtimes.modules.get(id)?.as_ref()?.as_ref()
    }

    #[cold]
    fn ask_about(&mut self, module: ModuleId) {
        let (modules, id) = (&mut self.runtimes.modules, module.0 as usize);
        if id < MAX_MODULES {
            modules.resize(modules.len().max(id + 1), None);
            let runtime = self.register.runtime_in(module);
            modules[id] = Some(runtime.filter(|it| it.language().is_some()));
        }
    }

    #[inline(always)]
    fn attached(&mut self, process: &impl Process) -> Option<&mut Attached> {
        if self.process.is_none() {
            self.process = Some(self.runtimes.index_of(process.identity()?));
        }
        self.runtimes.processes.get_mut(self.process?)
    }

    /// The index of the reader for the runtime in `module`, given what one of its mappings says of its bias.
    #[inline(always)]
    fn attach(
        &mut self,
        process: &mut impl Process,
        module: ModuleId,
        (bias, is_sure): (u64, bool),
    ) -> Option<usize> {
        let readers = &self.attached(process)?.readers;
        let known = readers.iter().position(|it| it.module == module);
        (known.filter(|&index| !is_sure || readers[index].bias == bias))
            .or_else(|| self.attach_anew(process, module, (bias, is_sure), known))
    }

    #[cold]
    fn attach_anew(
        &mut self,
        process: &mut impl Process,
        module: ModuleId,
        (mut bias, is_sure): (u64, bool),
        known: Option<usize>,
    ) -> Option<usize> {
        let runtime = self.runtime_in(module)?.clone();
        if !is_sure {
            bias = (file_code(process).filter(|other| other.module == module))
                .find_map(|other| runtime.bias(&other).filter(|&(_, is_sure)| is_sure))
                .map_or(bias, |(bias, _)| bias);
        }
        let reading = Reading {
            module,
            bias,
            language: runtime.language()?,
            reader: runtime.attach(bias)?,
            places: Vec::new(),
            takes_part: false,
        };
        let readers = &mut self.attached(process)?.readers;
        match known {
            // The library has been loaded again, elsewhere.
            Some(index) => readers[index] = reading,
            None if readers.len() < MAX_READERS => readers.push(reading),
            None => return None,
        }
        known.or(Some(readers.len() - 1))
    }

    /// A stack that starts in generated code may never show whose that is.
    fn search(&mut self, process: &mut impl Process) -> Option<()> {
        let attached = self.attached(process)?;
        if attached.walks_until_search > 0 {
            attached.walks_until_search -= 1;
            return None;
        }
        attached.search_gap = (attached.search_gap * 2).clamp(1, MAX_SEARCH_GAP);
        attached.walks_until_search = attached.search_gap;
        let mut from = VirtAddr(0);
        for _ in 0..MAX_SEARCHED_MAPPINGS {
            let mapping = process.next_file_code(from)?;
            if let Some(bias) = self
                .runtime_in(mapping.module)
                .and_then(|it| it.bias(&mapping))
            {
                self.attach(process, mapping.module, bias);
            }
            from = mapping.end;
        }
        None
    }

    #[inline(never)]
    fn enter_generated_code(
        &mut self,
        process: &mut impl Process,
        mapping: &Mapping,
    ) -> Option<Interest> {
        let is_first = !std::mem::replace(&mut self.has_met_generated_code, true);
        let readers = &self.attached(process)?.readers;
        let compiles = |it: &Reading| matches!(it.language, Language::Java | Language::JavaScript);
        if is_first && !readers.iter().any(compiles) {
            self.search(process);
        }
        let (start, end) = (mapping.start, mapping.end);
        let readers = &mut self.attached(process)?.readers;
        readers.iter_mut().for_each(|it| it.reader.enter(mapping));
        (!readers.is_empty()).then_some(Interest::Steps { start, end })
    }

    #[inline(never)]
    fn enter_runtime(&mut self, process: &mut impl Process, mapping: &Mapping) -> Option<Interest> {
        let (bias, is_sure) = self.runtime_in(mapping.module)?.bias(mapping)?;
        self.reader = self.attach(process, mapping.module, (bias, is_sure));
        let index = self.reader?;
        let reading = &mut self.attached(process)?.readers[index];
        reading.takes_part = true;
        let Some(own) = reading.reader.own_steps() else {
            return Some(Interest::Places);
        };
        reading.reader.enter(mapping);
        // A second mapping of the file is there for the sake of that code.
        let (start, end) = if reading.bias != bias {
            (mapping.start, mapping.end)
        } else {
            (own.start.into(), own.end.into())
        };
        Some(Interest::Steps { start, end })
    }

    #[inline]
    fn leave_runtime(&mut self) {
        if let (Some(process), Some(reader)) = (self.process, self.reader.take()) {
            let reading = &mut self.runtimes.processes[process].readers[reader];
            if !self.runtimes.places.is_empty() {
                reading.places.append(&mut self.runtimes.places);
            }
        }
    }

    /// Offers `work` to each reader of the process, until one gives something.
    #[inline(always)]
    fn each_reader<T>(
        &mut self,
        process: &impl Process,
        mut work: impl FnMut(usize, &mut Reading, &mut Walk) -> Option<T>,
    ) -> Option<T> {
        if self.thread_pointer.is_none() {
            self.thread_pointer = process.thread_pointer().map(Address::from);
        }
        let runtimes = &mut *self.runtimes;
        let attached = runtimes.processes.get_mut(self.process?)?;
        let mut walk = Walk {
            memory: Memory::new(process, &self.fuel),
            thread_pointer: self.thread_pointer,
            process: attached.identity,
            language: Language::Python,
            sites: &mut runtimes.sites,
            found: &mut runtimes.found,
        };
        (attached.readers.iter_mut().enumerate()).find_map(|(index, reading)| {
            walk.language = reading.language;
            work(index, reading, &mut walk)
        })
    }
}

fn file_code(process: &mut impl Process) -> impl Iterator<Item = Mapping> {
    let first = process.next_file_code(VirtAddr(0));
    std::iter::successors(first, |last| process.next_file_code(last.end))
        .take(MAX_SEARCHED_MAPPINGS)
}

impl Guide for Guided<'_> {
    #[inline]
    fn enter(&mut self, process: &mut impl Process, mapping: &Mapping) -> Interest {
        self.leave_runtime();
        let interest = if mapping.module == ModuleId::ANONYMOUS {
            self.enter_generated_code(process, mapping)
        } else if self.runtime_in(mapping.module).is_some() {
            self.enter_runtime(process, mapping)
        } else {
            None
        };
        interest.unwrap_or(Interest::None)
    }

    #[inline]
    fn note(&mut self, place: Place) {
        self.runtimes.places.push(place);
    }

    #[inline(always)]
    fn step(&mut self, process: &impl Process, frame: &GuidedFrame) -> Step {
        let only = self.reader;
        let step = self.each_reader(process, |index, reading, walk| {
            only.is_none_or(|only| only == index).then_some(())?;
            let step = reading.reader.step(walk, frame);
            reading.takes_part |= step.is_some();
            step
        });
        step.unwrap_or(Step::Native)
    }

    #[inline]
    fn finish(&mut self, process: &mut impl Process, frames: usize, end: End) {
        self.leave_runtime();
        // A walk that is lost in a library may have been on its way to an interpreter.
        let is_lost = !matches!(end, End::Complete | End::DepthLimit);
        if is_lost && self.process.is_none() {
            let indices = &self.runtimes.indices;
            self.process = process.identity().and_then(|it| indices.get(&it).copied());
        }
        if self.process.is_none() {
            return;
        }
        self.each_reader(process, |_, reading, walk| {
            if std::mem::take(&mut reading.takes_part) || is_lost {
                let native = NativeStack {
                    places: &reading.places,
                    length: frames,
                    is_complete: end == End::Complete,
                };
                reading.reader.finish(walk, &native);
            }
            reading.places.clear();
            None::<()>
        });
        let found = &mut self.runtimes.found;
        if end == End::DepthLimit {
            found.frames.retain(|frame| frame.host < frames);
        }
        found.sort_by_host();
    }
}
