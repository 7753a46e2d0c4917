//! Kernel code outside the image: modules and BPF programs, which come and go.

use std::hash::{Hash, Hasher};
use std::ops::Range;

use rustc_hash::FxHasher;

use super::KernelView;
use crate::flat::{u32_at, u64_at};
use crate::image::orc::{OrcEntry, OrcFormat};
use crate::image::symbols::is_padding;
use crate::memory::index;
use crate::{ModuleId, Modules, NewCode, PhysicalMemory, Symbol, VirtAddr};

/// Past this many, all are forgotten, and asked about again when they are next met.
const MAX_KNOWN: usize = 256;
const MAX_LISTED: usize = 1 << 13;
const MAX_SYMBOLS: u32 = 1 << 18;
const MAX_SIZE: u64 = 1 << 28;
/// Larger than any function, so the code after the last symbol of a section is not all copied.
const MAX_FUNCTION_SIZE: u64 = 1 << 20;
const MODULE_NAME_LENGTH: usize = 56;
const SYMBOL_NAME_LENGTH: usize = 512;
const ELF_SYMBOL_SIZE: usize = 24;

/// A function of the kernel, of a module, or a whole BPF program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct KernelFunction {
    pub module: ModuleId,
    /// Of its start, as in [`Frame::offset`](crate::Frame::offset).
    pub offset: u64,
    pub address: VirtAddr,
    pub size: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Source {
    /// A `struct module`, and which of its regions.
    Module(VirtAddr, usize),
    /// A `struct bpf_ksym`.
    Bpf(VirtAddr),
}

/// One stretch of loaded code.
pub(crate) struct Region {
    pub module: ModuleId,
    pub base: VirtAddr,
    size: u64,
    source: Source,
    fingerprint: u64,
    /// The walk in which it was last seen to be loaded.
    checked_in: u64,
    /// From `base`, sorted.
    functions: Vec<Range<u64>>,
}

#[derive(Default)]
pub(crate) struct LoadedCode {
    regions: Vec<Region>,
    walk: u64,
}

impl LoadedCode {
    /// The guest has run, so each region must be checked again before it is used.
    pub fn start_walk(&mut self) {
        self.walk += 1;
    }

    pub fn find<M: PhysicalMemory + ?Sized>(
        &mut self,
        view: &KernelView<M>,
        at: VirtAddr,
        modules: &mut dyn Modules,
    ) -> Option<&Region> {
        if let Some(position) = self
            .regions
            .iter()
            .position(|region| at.above(region.base) < region.size)
        {
            let region = &mut self.regions[position];
            if region.checked_in == self.walk
                || region.source.fingerprint(view) == Some(region.fingerprint)
            {
                region.checked_in = self.walk;
                return self.regions.get(position);
            }
            self.regions.swap_remove(position);
        }
        let source = Source::all(view).find(|source| {
            source
                .extent(view)
                .is_some_and(|(base, size)| at.above(base) < size)
        })?;
        let region = source.meet(view, self.walk, modules)?;
        if self.regions.len() >= MAX_KNOWN {
            self.regions.clear();
        }
        self.regions.push(region);
        self.regions.last()
    }

    /// The function around `at`, in the image or outside it.
    pub fn function<M: PhysicalMemory + ?Sized>(
        &mut self,
        view: &KernelView<M>,
        at: VirtAddr,
        modules: &mut dyn Modules,
    ) -> Option<KernelFunction> {
        let link_address = view.link_address(at);
        let (module, origin, extent) = if view.tables.is_text(link_address) {
            (
                ModuleId::KERNEL,
                view.slid(0),
                view.tables.function(link_address)?,
            )
        } else {
            let region = self.find(view, at, modules)?;
            let offset = at.above(region.base);
            let position = region
                .functions
                .partition_point(|function| function.start <= offset);
            let function = region
                .functions
                .get(position.checked_sub(1)?)
                .filter(|function| offset < function.end)?;
            (region.module, region.base, function.clone())
        };
        let size = extent.end.checked_sub(extent.start)?.min(MAX_FUNCTION_SIZE);
        Some(KernelFunction {
            module,
            offset: extent.start,
            address: origin.plus(extent.start),
            size,
        })
    }
}

impl Region {
    pub fn is_bpf(&self) -> bool {
        matches!(self.source, Source::Bpf(_))
    }

    /// Searches the module's own table, which the kernel sorted when it loaded it.
    pub fn orc_entry<M: PhysicalMemory + ?Sized>(
        &self,
        view: &KernelView<M>,
        at: VirtAddr,
        format: OrcFormat,
    ) -> Option<OrcEntry> {
        let Source::Module(module, _) = self.source else {
            return None;
        };
        let layout = view.tables.facts.layouts.module.as_ref()?.orc?;
        let starts = view.pointer(module.plus(layout.starts))?;
        let (mut low, mut high) = (0, u64::from(view.u32(module.plus(layout.count))?));
        while low < high {
            let middle = low.midpoint(high);
            let place = starts.plus(middle * 4);
            if place.offset(view.u32(place)?.cast_signed()) <= at {
                low = middle + 1;
            } else {
                high = middle;
            }
        }
        let entries = view.pointer(module.plus(layout.entries))?;
        Some(format.decode(view.array(entries.plus(low.checked_sub(1)? * 6))?))
    }
}

impl Source {
    fn all<M: PhysicalMemory + ?Sized>(view: &KernelView<M>) -> impl Iterator<Item = Self> {
        let (landmarks, layouts) = (&view.tables.facts.landmarks, &view.tables.facts.layouts);
        let list = |head: Option<u64>, member: Option<u32>| {
            head.zip(member).into_iter().flat_map(|(head, member)| {
                view.list(view.slid(head), MAX_LISTED)
                    .map(move |node| node.minus(member))
            })
        };
        let modules = list(
            landmarks.modules,
            layouts.module.as_ref().map(|layout| layout.list),
        );
        let programs = list(
            landmarks.bpf_kallsyms,
            layouts.bpf.as_ref().map(|layout| layout.list),
        );
        modules
            .flat_map(|module| [Self::Module(module, 0), Self::Module(module, 1)])
            .chain(programs.map(Self::Bpf))
    }

    fn extent<M: PhysicalMemory + ?Sized>(self, view: &KernelView<M>) -> Option<(VirtAddr, u64)> {
        let layouts = &view.tables.facts.layouts;
        let (base, size) = match self {
            Self::Module(module, region) => {
                let region = layouts.module.as_ref()?.regions[region];
                (
                    view.pointer(module.plus(region.base))?,
                    view.u32(module.plus(region.size))?.into(),
                )
            }
            Self::Bpf(symbol) => {
                let layout = layouts.bpf.as_ref()?;
                let base = view.pointer(symbol.plus(layout.start))?;
                (base, view.pointer(symbol.plus(layout.end))?.above(base))
            }
        };
        (size <= MAX_SIZE).then_some((base, size))
    }

    /// A value that changes when other code takes this one's place. `None` once it is unloaded.
    fn fingerprint<M: PhysicalMemory + ?Sized>(self, view: &KernelView<M>) -> Option<u64> {
        let layouts = &view.tables.facts.layouts;
        let mut hasher = FxHasher::default();
        self.extent(view)?.hash(&mut hasher);
        let (node, name) = match self {
            Self::Module(module, _) => {
                let layout = layouts.module.as_ref()?;
                let load = layout
                    .sysfs_id
                    .and_then(|(node, id)| view.u64(view.pointer(module.plus(node))?.plus(id)));
                load.hash(&mut hasher);
                (module.plus(layout.list), module.plus(layout.name))
            }
            // A program's name begins with a hash of its instructions.
            Self::Bpf(symbol) => {
                let layout = layouts.bpf.as_ref()?;
                (symbol.plus(layout.list), symbol.plus(layout.name))
            }
        };
        view.array::<MODULE_NAME_LENGTH>(name)?.hash(&mut hasher);
        view.is_linked(node).then(|| hasher.finish())
    }

    #[cold]
    fn meet<M: PhysicalMemory + ?Sized>(
        self,
        view: &KernelView<M>,
        walk: u64,
        modules: &mut dyn Modules,
    ) -> Option<Region> {
        let layouts = &view.tables.facts.layouts;
        let fingerprint = self.fingerprint(view)?;
        let (base, size) = self.extent(view)?;
        let (module, functions) = match self {
            Self::Module(module, _) => {
                let name = &view.string(
                    module.plus(layouts.module.as_ref()?.name),
                    MODULE_NAME_LENGTH,
                )?;
                let symbols = &module_symbols(view, module, base, size).unwrap_or_default();
                let id = modules
                    .identify(NewCode::KernelModule {
                        name,
                        base: base.0,
                        size,
                        symbols,
                    })
                    .0;
                (
                    id,
                    symbols
                        .iter()
                        .map(|symbol| symbol.address..symbol.address + symbol.size)
                        .collect(),
                )
            }
            Self::Bpf(symbol) => {
                let name =
                    &view.string(symbol.plus(layouts.bpf.as_ref()?.name), SYMBOL_NAME_LENGTH)?;
                let id = modules
                    .identify(NewCode::Bpf {
                        name,
                        base: base.0,
                        size,
                    })
                    .0;
                (id, std::iter::once(0..size).collect())
            }
        };
        Some(Region {
            module,
            base,
            size,
            source: self,
            fingerprint,
            checked_in: walk,
            functions,
        })
    }
}

/// The symbols within one region of a module, sorted and free of overlaps.
fn module_symbols<M: PhysicalMemory + ?Sized>(
    view: &KernelView<M>,
    module: VirtAddr,
    base: VirtAddr,
    size: u64,
) -> Option<Vec<Symbol>> {
    let layout = view.tables.facts.layouts.module.as_ref()?;
    let kallsyms = view.pointer(module.plus(layout.kallsyms))?;
    let strings = view.pointer(kallsyms.plus(layout.strings))?;
    let count = view
        .u32(kallsyms.plus(layout.symbol_count))?
        .min(MAX_SYMBOLS);
    let mut table = vec![0; index(count) * ELF_SYMBOL_SIZE];
    view.read(view.pointer(kallsyms.plus(layout.symbols))?, &mut table)?;

    let mut symbols: Vec<Symbol> = (table.chunks_exact(ELF_SYMBOL_SIZE))
        .filter_map(|entry| {
            let address =
                Some(VirtAddr(u64_at(entry, 8)?).above(base)).filter(|&offset| offset < size)?;
            let name = view.string(strings.plus(u32_at(entry, 0)?), SYMBOL_NAME_LENGTH)?;
            let is_function = !name.is_empty() && !name.starts_with('.') && !is_padding(&name);
            is_function.then_some(Symbol {
                address,
                size: u64_at(entry, 16)?,
                name,
            })
        })
        .collect();
    // Each module's init and exit functions have these second names.
    symbols.sort_by_key(|symbol| {
        (
            symbol.address,
            matches!(&*symbol.name, "init_module" | "cleanup_module"),
        )
    });
    symbols.dedup_by_key(|symbol| symbol.address);
    let mut next = size;
    for symbol in symbols.iter_mut().rev() {
        let room = next - symbol.address;
        symbol.size = if symbol.size == 0 {
            room
        } else {
            symbol.size.min(room)
        };
        next = symbol.address;
    }
    Some(symbols)
}
