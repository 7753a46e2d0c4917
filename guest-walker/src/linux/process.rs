//! A guest process's memory and mappings, for the length of one walk.
//!
//! Nothing about mappings is kept from one walk to the next: an address may hold another
//! library by then.

use std::cell::Cell;

use super::page_cache::CachedFile;
use super::path::Paths;
use super::recent_mappings::Generation;
use super::{Files, KernelView, TaskRef, file_key, maple};
use crate::image::layout::MappingLayout;
use crate::paging::{LastPage, LastTables, PageTables, left_in_page, read_by_page, word_fits_page};
use crate::{
    Mapping, ModuleId, Modules, PAGE_SIZE, PhysAddr, PhysicalMemory, Process, UnwindTable, VirtAddr,
};

const VM_EXEC: u64 = 4;
/// Twice what a process may have by default, since the gaps count too.
const MAX_RANGES: usize = 1 << 17;

/// A mapping that is not yet identified, and its `struct file` if it has one.
struct Area {
    mapping: Mapping,
    file: Option<VirtAddr>,
}

pub(crate) struct GuestProcess<'a, M: ?Sized> {
    view: &'a KernelView<'a, M>,
    memory: &'a M,
    task: TaskRef<'a, M>,
    layout: &'a MappingLayout,
    mm: VirtAddr,
    generation: Option<Generation>,
    page_tables: PageTables,
    last_page: Cell<LastPage>,
    last_tables: LastTables,
    files: &'a mut Files,
    modules: &'a mut dyn Modules,
}

impl<'a, M: PhysicalMemory + ?Sized> GuestProcess<'a, M> {
    pub fn new(
        task: Option<TaskRef<'a, M>>,
        mm: VirtAddr,
        files: &'a mut Files,
        modules: &'a mut dyn Modules,
    ) -> Option<Self> {
        let (task, view) = (task?, task?.view);
        let layout = view.tables.facts.layouts.mapping.as_ref()?;
        let root = view.translate(view.pointer(mm.plus(layout.mm_pgd))?)?;
        let page_tables = PageTables {
            root,
            ..view.space.page_tables
        };
        let generation = layout.mm_changes.and_then(|changes| {
            Some(Generation {
                space: view.u64(mm.plus(layout.mm_id))?,
                changes: view.u32(mm.plus(changes))?,
            })
        });
        Some(Self {
            view,
            memory: view.memory,
            task,
            layout,
            mm,
            generation,
            page_tables,
            last_page: Cell::new(LastPage::NONE),
            last_tables: LastTables::default(),
            files,
            modules,
        })
    }

    /// Reads only what the process has touched, which after an exec is nothing.
    pub fn read_resident(&self, at: VirtAddr, into: &mut [u8]) -> Option<()> {
        read_by_page(at, into, |at, part| {
            self.memory.read(self.translate(at)?, part)
        })
    }

    #[inline(never)]
    fn read_u64_slowly(&self, at: VirtAddr) -> Option<u64> {
        if !word_fits_page(at) {
            let mut bytes = [0; 8];
            return self
                .read_resident(at, &mut bytes)
                .map(|()| u64::from_le_bytes(bytes));
        }
        let physical = self.translate(at)?;
        self.last_page.set(LastPage::new(at, physical));
        self.memory.read_u64(physical)
    }

    #[inline(always)]
    fn translate(&self, at: VirtAddr) -> Option<PhysAddr> {
        (self.last_tables).translate(self.page_tables, self.memory, at)
    }

    /// Reads within one page that the process has not touched, from the file behind it.
    #[cold]
    fn read_untouched(&self, at: VirtAddr, into: &mut [u8]) -> Option<()> {
        let Area { mapping, file } = self.area(at)?;
        let (view, file, offset) = (self.view, file?, mapping.offset_of(at));
        CachedFile { view, file }.read(offset, into).or_else(|| {
            let key = file_key(view, self.layout, file)?;
            Paths::new(view)?.is_shared(key).then_some(())?;
            self.modules.read_shared(key, offset, into)
        })
    }

    #[inline(never)]
    fn read_word_slowly(&self, at: VirtAddr) -> Option<u64> {
        if let Some(physical) = self.translate(at).filter(|_| word_fits_page(at)) {
            return self.memory.read_u64(physical);
        }
        let mut bytes = [0; 8];
        self.read_data_by_page(at, &mut bytes)?;
        Some(u64::from_le_bytes(bytes))
    }

    #[inline(never)]
    fn read_data_slowly(&self, at: VirtAddr, into: &mut [u8]) -> Option<()> {
        match self.translate(at) {
            Some(physical) if into.len() <= left_in_page(at) => self.memory.read(physical, into),
            _ => self.read_data_by_page(at, into),
        }
    }

    #[inline(never)]
    fn read_data_by_page(&self, at: VirtAddr, into: &mut [u8]) -> Option<()> {
        read_by_page(at, into, |at, part| match self.translate(at) {
            Some(physical) => self.memory.read(physical, part),
            None => self.read_untouched(at, part),
        })
    }

    #[inline(never)]
    fn find_mapping(&mut self, at: VirtAddr) -> Option<Mapping> {
        let (view, layout) = (self.view, self.layout);
        let Area { mut mapping, file } = self.area(at)?;
        if !mapping.executable {
            if file.is_none() {
                (mapping.module, mapping.file_offset) = (ModuleId::ANONYMOUS, mapping.start.0);
            }
            return Some(mapping);
        }
        (mapping.module, mapping.table) = match file {
            Some(file) => self.files.file(view, layout, file, self.modules)?,
            None if view.pointer(self.mm.plus(layout.mm_vdso)) == Some(mapping.start) => {
                mapping.file_offset = 0;
                self.files.vdso(
                    view,
                    layout,
                    view.pointer(self.mm.plus(layout.mm_vdso_image))?,
                    self.modules,
                )?
            }
            None => {
                mapping.file_offset = mapping.start.0;
                (ModuleId::ANONYMOUS, None)
            }
        };
        Some(mapping)
    }

    fn area(&self, at: VirtAddr) -> Option<Area> {
        let (vma, _) = maple::lookup(self.view, self.layout, self.mm, at.0)?;
        self.area_of(vma?).filter(|area| area.mapping.contains(at))
    }

    fn area_of(&self, vma: VirtAddr) -> Option<Area> {
        let member = |offset: u32| self.view.u64(vma.plus(offset));
        let mapping = Mapping {
            start: VirtAddr(member(self.layout.vma_start)?),
            end: VirtAddr(member(self.layout.vma_end)?),
            executable: member(self.layout.vma_flags)? & VM_EXEC != 0,
            file_offset: member(self.layout.vma_page_offset)?.wrapping_mul(PAGE_SIZE as u64),
            module: ModuleId::UNKNOWN,
            table: None,
        };
        let file = self.view.pointer(vma.plus(self.layout.vma_file));
        Some(Area { mapping, file })
    }
}

impl<M: PhysicalMemory + ?Sized> Process for GuestProcess<'_, M> {
    #[inline(always)]
    fn read_u64(&self, at: VirtAddr) -> Option<u64> {
        match self.last_page.get().translate(at) {
            Some(physical) if word_fits_page(at) => self.memory.read_u64(physical),
            _ => self.read_u64_slowly(at),
        }
    }

    /// A child does not inherit the page-table entries of code, so its callers' code is often
    /// only in the page cache.
    fn read_code(&self, at: VirtAddr, into: &mut [u8]) -> Option<()> {
        read_by_page(at, into, |at, part| {
            self.read_resident(at, part).or_else(|| {
                let Area { mapping, file } = self.area(at)?;
                CachedFile {
                    view: self.view,
                    file: file?,
                }
                .read(mapping.offset_of(at), part)
            })
        })
    }

    fn mapping(&mut self, at: VirtAddr) -> Option<Mapping> {
        let Some(generation) = self.generation else {
            return self.find_mapping(at);
        };
        self.files.recent.get(generation, at).or_else(|| {
            let mapping = self.find_mapping(at)?;
            if mapping.executable {
                self.files.recent.insert(generation, mapping);
            }
            Some(mapping)
        })
    }

    fn table(&self, number: u32) -> Option<&UnwindTable> {
        self.files.table(number)
    }

    fn read_data(&self, at: VirtAddr, into: &mut [u8]) -> Option<()> {
        match self.last_tables.recall(self.memory, at) {
            Some(physical) if into.len() <= left_in_page(at) => self.memory.read(physical, into),
            _ => self.read_data_slowly(at, into),
        }
    }

    fn read_word(&self, at: VirtAddr) -> Option<u64> {
        match self.last_tables.recall(self.memory, at) {
            Some(physical) if word_fits_page(at) => self.memory.read_u64(physical),
            _ => self.read_word_slowly(at),
        }
    }

    fn next_file_code(&mut self, mut from: VirtAddr) -> Option<Mapping> {
        for _ in 0..MAX_RANGES {
            let (vma, last) = maple::lookup(self.view, self.layout, self.mm, from.0)?;
            if let Some(Area { mapping, file }) = vma.and_then(|vma| self.area_of(vma))
                && mapping.executable
                && mapping.start >= from
                && file.is_some()
            {
                return self.mapping(mapping.start);
            }
            from = VirtAddr(last.checked_add(1).filter(|&next| next > from.0)?);
        }
        None
    }

    fn thread_pointer(&self) -> Option<VirtAddr> {
        self.task.pointer(self.task.layout.fs_base)
    }

    fn identity(&self) -> Option<u64> {
        self.view.u64(self.mm.plus(self.layout.mm_id))
    }
}
