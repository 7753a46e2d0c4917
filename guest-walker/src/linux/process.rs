//! A guest process's memory and mappings, for the length of one walk.

use std::cell::Cell;

use super::areas::{Area, Areas, MAX_RANGES};
use super::displaced::Displaced;
use super::path::Paths;
use super::recent_mappings::Generation;
use super::{Files, TaskRef, file_key};
use crate::paging::{LastPage, LastTables, PageTables, left_in_page, read_by_page, word_fits_page};
use crate::{Mapping, ModuleId, Modules, PhysAddr, PhysicalMemory, Process, UnwindTable, VirtAddr};

pub(crate) struct GuestProcess<'a, M: ?Sized> {
    pub(super) areas: Areas<'a, M>,
    memory: &'a M,
    pub(super) task: TaskRef<'a, M>,
    generation: Option<Generation>,
    page_tables: PageTables,
    last_page: Cell<LastPage>,
    last_tables: LastTables,
    pub(super) files: &'a mut Files,
    pub(super) modules: &'a mut dyn Modules,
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
            areas: Areas { view, layout, mm },
            memory: view.memory,
            task,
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
        let Area { mapping, file } = self.areas.at(at)?;
        self.read_file(file?, mapping.offset_of(at), into)
    }

    /// Reads within one page.
    fn read_file(&self, file: VirtAddr, offset: u64, into: &mut [u8]) -> Option<()> {
        self.areas.contents(file).read(offset, into).or_else(|| {
            let key = file_key(self.areas.view, self.areas.layout, file)?;
            Paths::new(self.areas.view)?.is_shared(key).then_some(())?;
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
        let Areas { view, layout, mm } = self.areas;
        let area @ Area { mut mapping, file } = self.areas.at(at)?;
        if !mapping.executable {
            return Some(file.map_or_else(|| self.anonymous(mapping), |_| mapping));
        }
        let known = match file {
            Some(file) => (self.files).program_with_code_at(
                &self.areas,
                file,
                mapping.file_offset,
                self.modules,
            ),
            None if view.pointer(mm.plus(layout.mm_vdso)) == Some(mapping.start) => {
                mapping.file_offset = 0;
                let image = view.pointer(mm.plus(layout.mm_vdso_image))?;
                Some(self.files.vdso(view, layout, image, self.modules)?)
            }
            None => None,
        };
        match known {
            Some((module, table)) => Some(Mapping {
                module,
                table,
                ..mapping
            }),
            None => self.find_unusual_code(area, at),
        }
    }

    /// Code that is a program's but not in its place, or else generated.
    #[inline(never)]
    fn find_unusual_code(&mut self, area: Area, at: VirtAddr) -> Option<Mapping> {
        let (space, mut mapping) = (self.areas.space()?, area.mapping);
        if !self.files.not_displaced.has(space, &mapping) {
            match Displaced::find(&self.areas, area).filter(|it| self.agrees_with_file(it, at)) {
                Some(found) if at < found.addresses.start => mapping.end = found.addresses.start,
                Some(found) if at >= found.addresses.end => {
                    mapping.file_offset = mapping.offset_of(found.addresses.end);
                    mapping.start = found.addresses.end;
                }
                Some(found) => {
                    let known =
                        (self.files).file(&self.areas, found.file, found.base, self.modules);
                    if let Some((module, table)) = known {
                        return Some(Mapping {
                            start: found.addresses.start,
                            end: found.addresses.end,
                            executable: true,
                            file_offset: found.offset,
                            module,
                            table,
                        });
                    }
                }
                None => self.files.not_displaced.add(space, &mapping),
            }
        }
        let Some(file) = area.file else {
            return Some(self.anonymous(mapping));
        };
        (mapping.module, mapping.table) = self.files.file(&self.areas, file, 0, self.modules)?;
        Some(mapping)
    }

    /// Compares some bytes near `at`, if both sides have them. A few may have been patched.
    fn agrees_with_file(&self, code: &Displaced, at: VirtAddr) -> bool {
        const BYTES: usize = 64;
        let at = if code.addresses.contains(&at) {
            at
        } else {
            code.addresses.start
        };
        let at = VirtAddr(at.0 - at.0 % BYTES as u64);
        let offset =
            (code.base.wrapping_add(code.offset)).wrapping_add(at.above(code.addresses.start));
        let (mut ours, mut files) = ([0; BYTES], [0; BYTES]);
        let read = (self.read_resident(at, &mut ours))
            .and_then(|()| self.read_file(code.file, offset, &mut files));
        read.is_none() || ours.iter().zip(files).filter(|(a, b)| *a != b).count() <= BYTES / 4
    }

    fn anonymous(&self, mapping: Mapping) -> Mapping {
        Mapping {
            module: ModuleId::ANONYMOUS,
            file_offset: if self.files.has_mapping_offsets {
                0
            } else {
                mapping.start.0
            },
            ..mapping
        }
    }

    #[inline]
    fn known_mapping(&mut self, at: VirtAddr) -> Option<Mapping> {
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

    #[inline(never)]
    fn visit_generated_code(&mut self) -> Option<()> {
        let space = (self.generation.map(|it| it.space)).or_else(|| self.areas.space())?;
        self.files.jit_dumps.is_search_due(space).then_some(())?;
        (self.files.jit_dumps).search(&self.areas, self.task.describe()?.pid, self.modules)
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
                let Area { mapping, file } = self.areas.at(at)?;
                self.areas.contents(file?).read(mapping.offset_of(at), part)
            })
        })
    }

    fn mapping(&mut self, at: VirtAddr) -> Option<Mapping> {
        let mapping = self.known_mapping(at)?;
        if mapping.table.is_none() && mapping.executable {
            self.visit_generated_code();
        }
        Some(mapping)
    }

    fn published_table(&mut self, at: VirtAddr) -> Option<(u32, u64)> {
        self.files.published_table(&self.areas, at)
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

    fn next_file_code(&mut self, from: VirtAddr) -> Option<Mapping> {
        let area = (self.areas.after(from, MAX_RANGES))
            .find(|it| it.mapping.executable && it.file.is_some())?;
        self.known_mapping(area.mapping.start)
    }

    fn thread_pointer(&self) -> Option<VirtAddr> {
        self.task.pointer(self.task.layout.fs_base)
    }

    fn identity(&self) -> Option<u64> {
        self.areas.space()
    }
}
