//! Remembers which module and unwind table each mapped file stands for.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::KernelView;
use super::areas::Areas;
use super::displaced::NotDisplaced;
use super::jit_dumps::JitDumps;
use super::path::Paths;
use super::program_head::ProgramHead;
use super::recent_mappings::RecentMappings;
use crate::image::layout::MappingLayout;
use crate::memory::index;
use crate::{FileKey, ModuleId, Modules, NewCode, PhysicalMemory, UnwindTable, VirtAddr};

/// Past this many, all are forgotten, and asked about again when they are next met.
const MAX_FILES: usize = 2048;
const MAX_VDSO_SIZE: u64 = 1 << 20;
/// Since 6.13 the top bit of the nanoseconds records that someone has looked at them.
const NANOSECONDS: u32 = (1 << 31) - 1;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Key {
    /// With where in it the program starts.
    File(FileKey, u64),
    /// The kernel's `vdso_image`.
    Vdso(VirtAddr),
}

/// A module, and the number of its table if it has one.
pub(super) type Known = (ModuleId, Option<u32>);

#[inline]
pub(super) fn file_key<M: PhysicalMemory + ?Sized>(
    view: &KernelView<M>,
    layout: &MappingLayout,
    file: VirtAddr,
) -> Option<FileKey> {
    let inode = view.pointer(file.plus(layout.file_inode))?;
    Some(FileKey {
        super_block: view.u64(inode.plus(layout.inode_super_block))?,
        inode: view.u64(inode.plus(layout.inode_number))?,
        size: view.u64(inode.plus(layout.inode_size))?,
        changed_seconds: view.u64(inode.plus(layout.inode_changed_seconds))?,
        changed_nanoseconds: view.u32(inode.plus(layout.inode_changed_nanoseconds))? & NANOSECONDS,
        generation: view.u32(inode.plus(layout.inode_generation))?,
    })
}

#[cold]
fn code_end<M: PhysicalMemory + ?Sized>(areas: &Areas<M>, file: VirtAddr) -> u64 {
    ProgramHead::read(&areas.contents(file), 0).map_or(0, |head| head.code_end())
}

#[derive(Default)]
pub(crate) struct Files {
    /// Each with the offset past which its file has none of its code.
    known: FxHashMap<Key, (Known, u64)>,
    tables: Vec<Arc<UnwindTable>>,
    /// The number of the first of `tables`. Numbers are not reused, since rules are cached by them.
    first_table: u32,
    pub(super) recent: RecentMappings,
    pub(super) not_displaced: NotDisplaced,
    pub(super) jit_dumps: JitDumps,
    /// They spare a stopped vCPU the making of one.
    pub(super) paths: FxHashMap<FileKey, Vec<u8>>,
    pub has_mapping_offsets: bool,
}

impl Files {
    /// Call between walks only: it ends the life of table numbers.
    pub fn trim(&mut self) {
        if self.known.len().max(self.tables.len()) >= MAX_FILES {
            self.first_table = self.next_table();
            self.known.clear();
            self.tables.clear();
            self.recent.clear();
        }
    }

    pub(super) fn table(&self, number: u32) -> Option<&UnwindTable> {
        self.tables
            .get(index(number.wrapping_sub(self.first_table)))
            .map(Arc::as_ref)
    }

    /// The program that `file` is, if that has code at `offset`.
    pub(super) fn program_with_code_at<M: PhysicalMemory + ?Sized>(
        &mut self,
        areas: &Areas<M>,
        file: VirtAddr,
        offset: u64,
        modules: &mut dyn Modules,
    ) -> Option<Known> {
        let key = file_key(areas.view, areas.layout, file)?;
        match self.known.get(&Key::File(key, 0)) {
            Some(&(known, code_end)) => (offset < code_end).then_some(known),
            None if offset < code_end(areas, file) => self.file(areas, file, 0, modules),
            None => None,
        }
    }

    /// Whatever starts at `base` in `file`.
    #[inline(never)]
    pub(super) fn file<M: PhysicalMemory + ?Sized>(
        &mut self,
        areas: &Areas<M>,
        file: VirtAddr,
        base: u64,
        modules: &mut dyn Modules,
    ) -> Option<Known> {
        let key = file_key(areas.view, areas.layout, file)?;
        if let Some(&(known, _)) = self.known.get(&Key::File(key, base)) {
            return Some(known);
        }
        let paths = Paths::new(areas.view)?;
        let code = NewCode::File {
            key,
            path: &paths.of_file(file)?,
            file_system: &paths.file_system(VirtAddr(key.super_block))?,
            inode: key.inode,
            size: key.size,
            contents: &areas.contents(file),
        };
        let answer = match base {
            0 => modules.identify(code),
            _ => modules.identify_member(code, base)?,
        };
        Some(self.remember(Key::File(key, base), answer, code_end(areas, file)))
    }

    /// The number of the table that a jitdump has for the function around `at`, and the offset in that.
    pub(super) fn published_table<M: PhysicalMemory + ?Sized>(
        &mut self,
        areas: &Areas<M>,
        at: VirtAddr,
    ) -> Option<(u32, u64)> {
        let (first, next) = (self.first_table, self.next_table());
        let (start, function) = self.jit_dumps.function(areas, at)?;
        if function.table.is_none_or(|it| !(first..next).contains(&it)) {
            let table =
                UnwindTable::of_generated(function.size.try_into().ok()?, &function.eh_frame);
            self.tables.push(Arc::new(table));
            function.table = Some(next);
        }
        Some((function.table?, at.0 - start))
    }

    pub(super) fn vdso<M: PhysicalMemory + ?Sized>(
        &mut self,
        view: &KernelView<M>,
        layout: &MappingLayout,
        image: VirtAddr,
        modules: &mut dyn Modules,
    ) -> Option<Known> {
        if let Some(&(known, _)) = self.known.get(&Key::Vdso(image)) {
            return Some(known);
        }
        let size = view
            .u64(image.plus(layout.vdso_size))
            .filter(|&size| size <= MAX_VDSO_SIZE)?;
        let mut bytes = vec![0; index(size)];
        view.read(view.pointer(image.plus(layout.vdso_data))?, &mut bytes)?;
        Some(self.remember(
            Key::Vdso(image),
            modules.identify(NewCode::Vdso { image: &bytes }),
            size,
        ))
    }

    fn remember(
        &mut self,
        key: Key,
        (module, table): (ModuleId, Option<Arc<UnwindTable>>),
        code_end: u64,
    ) -> Known {
        let known = (module, table.is_some().then(|| self.next_table()));
        self.tables.extend(table);
        self.known.insert(key, (known, code_end));
        known
    }

    fn next_table(&self) -> u32 {
        self.first_table
            .wrapping_add(u32::try_from(self.tables.len()).unwrap_or(u32::MAX))
    }
}
