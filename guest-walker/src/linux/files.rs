//! Remembers which module and unwind table each mapped file stands for.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::KernelView;
use super::page_cache::CachedFile;
use super::path::Paths;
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
    File(FileKey),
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

#[derive(Default)]
pub(crate) struct Files {
    known: FxHashMap<Key, Known>,
    tables: Vec<Arc<UnwindTable>>,
    /// The number of the first of `tables`. Numbers are not reused, since rules are cached by them.
    first_table: u32,
    pub(super) recent: RecentMappings,
}

impl Files {
    /// Call between walks only: it ends the life of table numbers.
    pub fn trim(&mut self) {
        if self.known.len() >= MAX_FILES {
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

    pub(super) fn file<M: PhysicalMemory + ?Sized>(
        &mut self,
        view: &KernelView<M>,
        layout: &MappingLayout,
        file: VirtAddr,
        modules: &mut dyn Modules,
    ) -> Option<Known> {
        let key = file_key(view, layout, file)?;
        match self.known.get(&Key::File(key)) {
            Some(known) => Some(*known),
            None => self.meet_file(view, file, key, modules),
        }
    }

    #[cold]
    fn meet_file<M: PhysicalMemory + ?Sized>(
        &mut self,
        view: &KernelView<M>,
        file: VirtAddr,
        key: FileKey,
        modules: &mut dyn Modules,
    ) -> Option<Known> {
        let paths = Paths::new(view)?;
        let answer = modules.identify(NewCode::File {
            key,
            path: &paths.of_file(file)?,
            file_system: &paths.file_system(VirtAddr(key.super_block))?,
            inode: key.inode,
            size: key.size,
            contents: &CachedFile { view, file },
        });
        Some(self.remember(Key::File(key), answer))
    }

    pub(super) fn vdso<M: PhysicalMemory + ?Sized>(
        &mut self,
        view: &KernelView<M>,
        layout: &MappingLayout,
        image: VirtAddr,
        modules: &mut dyn Modules,
    ) -> Option<Known> {
        if let Some(known) = self.known.get(&Key::Vdso(image)) {
            return Some(*known);
        }
        let size = view
            .u64(image.plus(layout.vdso_size))
            .filter(|&size| size <= MAX_VDSO_SIZE)?;
        let mut bytes = vec![0; index(size)];
        view.read(view.pointer(image.plus(layout.vdso_data))?, &mut bytes)?;
        Some(self.remember(
            Key::Vdso(image),
            modules.identify(NewCode::Vdso { image: &bytes }),
        ))
    }

    fn remember(
        &mut self,
        key: Key,
        (module, table): (ModuleId, Option<Arc<UnwindTable>>),
    ) -> Known {
        let known = (module, table.is_some().then(|| self.next_table()));
        self.tables.extend(table);
        self.known.insert(key, known);
        known
    }

    fn next_table(&self) -> u32 {
        self.first_table
            .wrapping_add(u32::try_from(self.tables.len()).unwrap_or(u32::MAX))
    }
}
