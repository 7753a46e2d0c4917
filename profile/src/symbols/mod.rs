//! Names for addresses: functions, inlined calls and source lines.

mod debug_files;
mod demangle;
mod dwarf;
mod functions;
mod go;
mod image;
mod table;

use std::ops::Range;
use std::sync::Arc;

use iced_x86::{Decoder, DecoderOptions, OpKind};
use rustc_hash::FxHashMap;

pub use self::debug_files::DebugRoots;
use self::dwarf::DebugInfo;
pub use self::dwarf::{Inlined, SourceLine};
use self::functions::Functions;
use self::image::Elf;
pub use self::image::Image;
pub use self::table::SymbolTable;
use crate::format::MAX_CODE;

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
    /// Generated code, which is named by process and address. Offsets are ignored.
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

#[derive(Default)]
struct Loaded {
    elf: Option<Elf>,
    functions: Functions,
    debug_info: Option<DebugInfo>,
    last_used: u64,
}

impl Loaded {
    fn read(path: &[u8], source: &ModuleSource, roots: &DebugRoots) -> Option<Self> {
        let debug_info = |elf: &Elf| DebugInfo::read(elf, roots.supplement(elf).as_ref());
        let has_dwarf = |elf: &&Elf| elf.has(".debug_info");
        match source {
            ModuleSource::Elf(image) => {
                let elf = Elf::parse(image.clone())?;
                let debug = if has_dwarf(&&elf) {
                    None
                } else {
                    roots.debug_file(&elf, path)
                };
                let functions = Functions::read(&elf, debug.as_ref());
                let debug_info = debug
                    .iter()
                    .chain([&elf])
                    .find(has_dwarf)
                    .and_then(debug_info);
                Some(Self {
                    elf: Some(elf),
                    functions,
                    debug_info,
                    last_used: 0,
                })
            }
            ModuleSource::Kernel {
                build_id, vmlinux, ..
            } => {
                let given = vmlinux
                    .clone()
                    .and_then(Elf::parse)
                    .filter(|elf| has_dwarf(&elf));
                let elf = given.or_else(|| roots.by_build_id(build_id))?;
                Some(Self {
                    debug_info: debug_info(&elf),
                    ..Self::default()
                })
            }
            _ => None,
        }
    }

    fn memory(&self) -> usize {
        size_of::<Self>()
            + self.functions.memory()
            + self.debug_info.as_ref().map_or(0, |info| info.memory)
    }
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
            _ => self.loaded.elf.as_ref().map_or(&[], |elf| &elf.build_id),
        }
    }

    /// The address by which symbols and DWARF know `offset`.
    fn address_of(&self, offset: u64) -> Option<u64> {
        self.loaded
            .elf
            .as_ref()
            .map_or(Some(offset), |elf| elf.address_of(offset))
    }

    fn function_at(&self, address: u64) -> Option<(Range<u64>, Option<String>)> {
        match self.source {
            ModuleSource::Kernel { symbols, .. } | ModuleSource::Symbols(symbols) => symbols
                .find(address)
                .map(|(range, name)| (range, Some(demangle::demangle(name)))),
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
        let (line, inlined) = source.unwrap_or_default();
        Resolved {
            extent,
            name,
            line,
            inlined,
        }
    }

    /// The instructions at `extent`, if the module is a file.
    pub fn code(&self, extent: &Range<u64>) -> Option<Arc<[u8]>> {
        let length = (extent.end - extent.start).min(MAX_CODE as u64);
        self.loaded
            .elf
            .as_ref()
            .filter(|_| length > 0)?
            .image
            .bytes(extent.start, length)
    }

    /// The other functions that `code` branches to, by their distance from `start`.
    pub fn branch_targets(&self, start: u64, code: &[u8]) -> Vec<(i64, String)> {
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

    /// The source lines of `length` bytes at `start`, by their distance from it.
    pub fn lines(&self, start: u64, length: usize) -> Vec<(u32, SourceLine)> {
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
            .or_insert_with(|| Loaded::read(path, source, &self.roots).unwrap_or_default());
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
