//! The records that add what is known now to what was recorded.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::format::record::{Function, LateLocation, Record, TextId};
use crate::format::{MAX_BUILD_ID, MAX_TEXT};
use crate::read::{Kind, Loader, Recording};
use crate::symbols::{DebugRoots, FoundAgain, ModuleSymbols, Resolved};
use crate::write::texts::Texts;

const KERNEL: &str = "[kernel]";
/// A recording could otherwise have one large file read without end.
const MAX_MODULES: usize = 4096;

/// The most that a recording lacks of one module.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Lack {
    Names,
    Lines,
    /// These are in a file of hundreds of megabytes.
    KernelLines,
    /// It has lines, though perhaps not the inlined calls that split DWARF holds.
    Nothing,
}

/// A module of which more is known than was recorded.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Gain {
    pub module: String,
    /// How many of its sampled addresses were given a name.
    pub named: u64,
    /// How many had one, and were given lines or inlined calls.
    pub detailed: u64,
}

pub(super) struct Additions<'a> {
    loader: &'a mut Loader,
    copy: &'a mut dyn FnMut(&Record<'_>),
    texts: FxHashMap<Vec<u8>, TextId>,
    functions: FxHashMap<Function, u32>,
}

impl Texts for Additions<'_> {
    fn text(&mut self, text: &[u8]) -> TextId {
        let text = &text[..text.len().min(MAX_TEXT)];
        self.texts.get(text).copied().unwrap_or_else(|| {
            let (id, _) = self.loader.next_ids();
            self.put(Record::Text(text));
            self.texts.insert(text.into(), id);
            id
        })
    }
}

/// The locations in each file that has a build id.
fn locations_by_module(recording: &Recording) -> BTreeMap<u32, Vec<u32>> {
    let mut by_module = BTreeMap::<_, Vec<_>>::new();
    for (id, location) in (0..).zip(&recording.locations) {
        let module = recording.functions[location.function as usize].module;
        let symbol = recording.symbol(recording.calls[location.calls.start as usize].symbol);
        let build_id = &recording.modules[module as usize].build_id;
        if symbol.kind == Kind::Compiled && (1..=MAX_BUILD_ID).contains(&build_id.len()) {
            by_module.entry(module).or_default().push(id);
        }
    }
    by_module
}

fn lack(recording: &Recording, path: &str, locations: &[u32]) -> Lack {
    let mut locations = locations
        .iter()
        .map(|&id| &recording.locations[id as usize]);
    let has_lines =
        (locations.clone()).any(|it| recording.calls[it.calls.start as usize].line.is_some());
    if has_lines {
        Lack::Nothing
    } else if path == KERNEL {
        Lack::KernelLines
    } else if locations.any(|it| recording.functions[it.function as usize].name.is_none()) {
        Lack::Names
    } else {
        Lack::Lines
    }
}

impl<'a> Additions<'a> {
    /// Each record is given to `copy`, and loaded.
    pub fn new(loader: &'a mut Loader, copy: &'a mut dyn FnMut(&Record<'_>)) -> Self {
        let (texts, functions) = Default::default();
        Self {
            loader,
            copy,
            texts,
            functions,
        }
    }

    pub fn add_all(mut self, roots_for: &dyn Fn(Lack) -> Option<DebugRoots>) -> Vec<Gain> {
        let recording = &self.loader.recording;
        let wanted: Vec<_> = (locations_by_module(recording).into_iter().take(MAX_MODULES))
            .filter_map(|(module, locations)| {
                let path = recording.text(recording.modules[module as usize].name);
                Some((
                    module,
                    roots_for(lack(recording, path, &locations))?,
                    locations,
                ))
            })
            .collect();
        if wanted.is_empty() {
            return Vec::new();
        }
        let leaves: FxHashSet<_> = (recording.samples.iter())
            .filter_map(|sample| Some(recording.frames_of(sample.stack).next()?.location))
            .collect();
        let recorded_code: FxHashMap<_, _> = (recording.code.iter().enumerate())
            .map(|(index, code)| ((code.module, code.start), index))
            .collect();
        let mut gains = Vec::new();
        for (module, roots, locations) in wanted {
            let Some(found) = self.find(module, &roots) else {
                continue;
            };
            let recording = &self.loader.recording;
            let mut gain = Gain {
                module: recording
                    .text(recording.modules[module as usize].name)
                    .into(),
                named: 0,
                detailed: 0,
            };
            let (symbols, mut listed) = (found.symbols(), FxHashSet::default());
            for id in locations {
                if let Some((start, resolved)) = self.improve(id, &symbols, &mut gain)
                    && leaves.contains(&id)
                    && listed.insert(start)
                {
                    let recorded = recorded_code.get(&(module, start));
                    let recorded =
                        recorded.map(|&it| self.loader.recording.code[it].bytes[..].into());
                    let from_file = || {
                        symbols
                            .code(&resolved.extent)
                            .filter(|_| resolved.extent.start == start)
                    };
                    if let Some(bytes) = recorded.or_else(from_file) {
                        let code = self.listing(
                            module,
                            start,
                            &bytes,
                            &symbols.surroundings(start, &bytes),
                        );
                        self.put(Record::Code(code));
                    }
                }
            }
            gains.extend(Some(gain).filter(|it| it.named + it.detailed > 0));
        }
        gains
    }

    fn find(&self, module: u32, roots: &DebugRoots) -> Option<FoundAgain> {
        let (recording, segments) = (&self.loader.recording, self.loader.segments.get(&module));
        let module = &recording.modules[module as usize];
        let path = recording.text(module.name);
        match path {
            KERNEL => FoundAgain::kernel(&module.build_id, roots),
            _ => FoundAgain::program(path, &module.build_id, segments.map(Vec::as_slice), roots),
        }
    }

    /// Replaces a location if `symbols` know more of it, and then gives the start of its function.
    fn improve(
        &mut self,
        id: u32,
        symbols: &ModuleSymbols<'_>,
        gain: &mut Gain,
    ) -> Option<(u64, Resolved)> {
        let recording = &self.loader.recording;
        let old = &recording.locations[id as usize];
        let (function, offset) = (
            recording.functions[old.function as usize],
            recording.offset_of(old),
        );
        let resolved = symbols.resolve(offset);
        let had = (
            old.calls.len() - 1,
            recording.calls[old.calls.start as usize].line.is_some(),
        );
        let (start, name) = match (function.name, &resolved.name) {
            (None, Some(name)) => {
                gain.named += 1;
                (resolved.extent.start, name.clone())
            }
            (Some(name), _) if (resolved.inlined.len(), resolved.line.is_some()) > had => {
                gain.detailed += 1;
                (function.start, recording.text(name).to_owned())
            }
            _ => return None,
        };
        let name = Some(self.text(name.as_bytes()));
        let function = self.function(Function {
            start,
            name,
            ..function
        });
        let location = self.resolved(function, offset.wrapping_sub(start), &resolved);
        self.put(Record::LateLocation(LateLocation { id, location }));
        Some((start, resolved))
    }

    fn function(&mut self, function: Function) -> u32 {
        self.functions.get(&function).copied().unwrap_or_else(|| {
            let (_, id) = self.loader.next_ids();
            self.put(Record::Function(function));
            self.functions.insert(function, id);
            id
        })
    }

    fn put(&mut self, record: Record<'_>) {
        (self.copy)(&record);
        self.loader
            .load(record)
            .expect("it uses only ids that are defined");
    }
}
