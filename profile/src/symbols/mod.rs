//! Names for addresses: functions, inlined calls and source lines.

mod debug_files;
mod dwarf;
mod elf;
mod functions;
mod go;
mod image;
mod loaded;
mod partial_units;
mod roots;
mod sections;
mod split;
mod table;

use std::ops::Range;
use std::sync::Arc;

use demangle::demangle;
use iced_x86::{Decoder, DecoderOptions, OpKind};
use rustc_hash::FxHashMap;

use self::debug_files::Search;
pub use self::dwarf::{Inlined, SourceLine};
use self::elf::Elf;
pub use self::image::Image;
use self::loaded::Loaded;
pub use self::roots::{BuildPart, DebugRoots, DebugStore};
pub use self::table::SymbolTable;
use crate::format::MAX_CODE;
use crate::format::record::Segment;

/// Parsed files that have been idle for a while are dropped beyond this, and read again at need.
const LOADED_BYTES: usize = 24 << 20;
/// How many look-ups a file must sit out to count as idle. Without this, two large files in one
/// stack would push each other out.
const IDLE_LOOKUPS: u64 = 4096;

/// A program, library or kernel that code comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ModuleId(pub(crate) u32);

/// Where a module's names come from. It also decides what the offsets in its frames mean.
#[derive(Clone, Debug)]
pub enum ModuleSource {
    /// An ELF file, read when it is first needed. Offsets are file offsets.
    Elf(Image),
    /// Offsets are link addresses. A `vmlinux` with DWARF adds lines and inlined calls.
    Kernel {
        symbols: Arc<SymbolTable>,
        build_id: Vec<u8>,
        vmlinux: Option<Image>,
    },
    /// A kernel module or a BPF program. Offsets are in the same terms as the table.
    Symbols(Arc<SymbolTable>),
    /// Generated code, which is named by process and address. An offset that is neither 0 nor the
    /// address is the distance from the start of its mapping, under which code with no name is counted.
    Jit,
    /// Code whose file was not found.
    Unknown { build_id: Vec<u8> },
}

/// What is known about one offset in a module.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Resolved {
    /// The offsets of the function around it: only the offset itself if nothing describes it.
    pub extent: Range<u64>,
    /// Demangled. `None` outside every symbol.
    pub name: Option<String>,
    pub line: Option<SourceLine>,
    /// Outermost first.
    pub inlined: Vec<Inlined>,
}

impl ModuleSource {
    fn load(&self, search: &Search) -> Option<Loaded> {
        match self {
            Self::Elf(image) => Some(Loaded::program(Elf::parse(image.clone())?, search)),
            Self::Kernel {
                build_id, vmlinux, ..
            } => Loaded::kernel(build_id, vmlinux.clone(), search),
            Self::Symbols(_) | Self::Jit | Self::Unknown { .. } => None,
        }
    }
}

/// A module of an earlier run, found again by its build id.
pub(crate) struct FoundAgain(ModuleSource, Loaded);

impl FoundAgain {
    pub fn program(
        path: &str,
        build_id: &[u8],
        segments: Option<&[Segment]>,
        roots: &DebugRoots,
    ) -> Option<Self> {
        let loaded = Loaded::build(build_id, segments, &Search::new(roots, path.as_bytes()))?;
        Some(Self::new(loaded))
    }

    pub fn kernel(build_id: &[u8], roots: &DebugRoots) -> Option<Self> {
        Loaded::kernel(build_id, None, &Search::new(roots, b"vmlinux")).map(Self::new)
    }

    fn new(loaded: Loaded) -> Self {
        let build_id = loaded.build_id.clone();
        Self(ModuleSource::Unknown { build_id }, loaded)
    }

    pub fn symbols(&self) -> ModuleSymbols<'_> {
        ModuleSymbols {
            source: &self.0,
            loaded: &self.1,
        }
    }
}

/// What `annotate` shows beside a function's instructions, by distance from its start.
pub(crate) struct Surroundings {
    /// The other functions that it branches to.
    pub targets: Vec<(i64, String)>,
    pub lines: Vec<(u32, SourceLine)>,
}

/// One module, ready for look-ups.
pub(crate) struct ModuleSymbols<'a> {
    source: &'a ModuleSource,
    loaded: &'a Loaded,
}

impl ModuleSymbols<'_> {
    pub fn build_id(&self) -> &[u8] {
        match self.source {
            ModuleSource::Kernel { build_id, .. } | ModuleSource::Unknown { build_id } => build_id,
            _ => &self.loaded.build_id,
        }
    }

    /// `None` unless its offsets are a file's.
    pub fn segments(&self) -> Option<&[Segment]> {
        self.loaded.segments.as_deref()
    }

    /// The address by which symbols and DWARF know `offset`.
    fn address_of(&self, offset: u64) -> Option<u64> {
        self.segments().map_or(Some(offset), |segments| {
            segments.iter().find_map(|it| it.address_of(offset))
        })
    }

    fn function_at(&self, address: u64) -> Option<(Range<u64>, Option<String>)> {
        match self.source {
            ModuleSource::Kernel { symbols, .. } | ModuleSource::Symbols(symbols) => symbols
                .find(address)
                .map(|(range, name)| (range, Some(demangle(name)))),
            _ => self.loaded.functions.find(address),
        }
    }

    pub fn resolve(&self, offset: u64) -> Resolved {
        let address = self.address_of(offset);
        let function = address.and_then(|address| {
            let (range, name) = self.function_at(address)?;
            let start = offset.checked_sub(address - range.start)?;
            Some((start..start.saturating_add(range.end - range.start), name))
        });
        let (extent, name) = function.unwrap_or((offset..offset, None));
        let source = address.and_then(|address| self.loaded.debug_info.as_ref()?.find(address));
        let source = source.unwrap_or_default();
        Resolved {
            extent,
            name: name.or_else(|| Some(demangle(&source.function?))),
            line: source.line,
            inlined: source.inlined,
        }
    }

    /// The instructions at `extent`, if the module is a file.
    pub fn code(&self, extent: &Range<u64>) -> Option<Arc<[u8]>> {
        let length = (extent.end - extent.start).min(MAX_CODE as u64);
        let address = self.address_of(extent.start).filter(|_| length > 0)?;
        self.loaded.code(address, length)
    }

    pub fn surroundings(&self, start: u64, code: &[u8]) -> Surroundings {
        Surroundings {
            targets: self.branch_targets(start, code),
            lines: self.lines(start, code.len()),
        }
    }

    fn branch_targets(&self, start: u64, code: &[u8]) -> Vec<(i64, String)> {
        let Some(base) = self.address_of(start) else {
            return Vec::new();
        };
        let mut targets: Vec<u64> = Decoder::with_ip(64, code, base, DecoderOptions::NONE)
            .into_iter()
            .filter(|instruction| instruction.op0_kind() == OpKind::NearBranch64)
            .map(|instruction| instruction.near_branch64())
            .filter(|target| target.wrapping_sub(base) >= code.len() as u64)
            .collect();
        targets.sort_unstable();
        targets.dedup();
        let name = |target: u64| {
            let (range, name) = self.function_at(target)?;
            let name = match target - range.start {
                0 => name?,
                inside => format!("{}+{inside:#x}", name?),
            };
            Some((target.wrapping_sub(base).cast_signed(), name))
        };
        targets.into_iter().filter_map(name).collect()
    }

    fn lines(&self, start: u64, length: usize) -> Vec<(u32, SourceLine)> {
        let Some((info, base)) = self.loaded.debug_info.as_ref().zip(self.address_of(start)) else {
            return Vec::new();
        };
        let lines = info
            .lines(base..base.saturating_add(length as u64))
            .into_iter();
        lines
            .filter_map(|(at, line)| Some((u32::try_from(at.saturating_sub(base)).ok()?, line)))
            .collect()
    }
}

/// Resolves offsets in modules. It reads files, so keep it off a vCPU's thread.
#[derive(Default)]
pub struct Symbolizer {
    roots: DebugRoots,
    modules: Vec<(Box<[u8]>, ModuleSource)>,
    loaded: FxHashMap<ModuleId, Loaded>,
    lookups: u64,
}

impl Symbolizer {
    pub fn new(roots: DebugRoots) -> Self {
        Self {
            roots,
            ..Self::default()
        }
    }

    /// `name` is the guest's path for a file, else `[kernel]`, `[vdso]` or `[MODULE]`.
    pub fn add_module(&mut self, name: &[u8], source: ModuleSource) -> ModuleId {
        let id = ModuleId(crate::next_id(&self.modules));
        self.modules.push((name.into(), source));
        id
    }

    pub fn module_name(&self, module: ModuleId) -> &[u8] {
        &self.modules[module.0 as usize].0
    }

    /// Names the instruction at `offset`. For a return address pass the offset less one, which
    /// is inside the call.
    pub fn resolve(&mut self, module: ModuleId, offset: u64) -> Resolved {
        self.module(module).resolve(offset)
    }

    /// Names the variable at `offset`, as `state+0x28`. Past the file's data, that is the offset which
    /// it would have.
    pub fn variable(&mut self, module: ModuleId, offset: u64) -> Option<String> {
        let module = self.module(module);
        let segment = module.segments()?.iter().rfind(|it| it.offset <= offset)?;
        let address = segment.address.checked_add(offset - segment.offset)?;
        let (extent, name) = module.loaded.variables().find(address)?;
        Some(match address - extent.start {
            0 => demangle(name),
            inside => format!("{}+{inside:#x}", demangle(name)),
        })
    }

    pub(crate) fn is_jit(&self, module: ModuleId) -> bool {
        matches!(self.modules[module.0 as usize].1, ModuleSource::Jit)
    }

    pub(crate) fn module(&mut self, module: ModuleId) -> ModuleSymbols<'_> {
        self.lookups += 1;
        if !self.loaded.contains_key(&module) {
            self.unload_idle();
        }
        let (path, source) = &self.modules[module.0 as usize];
        let loaded = self
            .loaded
            .entry(module)
            .or_insert_with(|| (source.load(&Search::new(&self.roots, path))).unwrap_or_default());
        loaded.last_used = self.lookups;
        ModuleSymbols { source, loaded }
    }

    fn unload_idle(&mut self) {
        if self.loaded.values().map(Loaded::memory).sum::<usize>() > LOADED_BYTES {
            self.loaded
                .retain(|_, loaded| self.lookups - loaded.last_used < IDLE_LOOKUPS);
        }
    }
}
