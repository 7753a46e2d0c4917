//! Finds each process's jitdump, and reads from the page cache how its generated code unwinds.

use std::collections::BTreeMap;

use super::areas::{Areas, MAX_RANGES};
use super::path::Paths;
use crate::memory::{PAGE_MASK, index};
use crate::{JitDump, JitDumpFile, JitRecord, Modules, PAGE_SIZE, PhysicalMemory, VirtAddr};

const SPACES: u64 = 32;
/// A process that has no jitdump is searched again after four times as many visits, up to this.
const MAX_SEARCH_GAP: u32 = 4096;
const MAX_FILES: usize = 4;
const MAX_BYTES_IN_A_WALK: u64 = 16 << 20;
/// For one process. Functions that come after it are unwound as if they had no table.
const MAX_KEPT_BYTES: usize = 4 << 20;
const OVERHEAD_BYTES: usize = 64;

pub(super) struct Function {
    pub size: u64,
    pub eh_frame: Vec<u8>,
    /// The number of its table, once that is built.
    pub table: Option<u32>,
}

#[derive(Default)]
struct Unwinding {
    next_eh_frame: Vec<u8>,
    /// By start.
    functions: BTreeMap<u64, Function>,
    kept_bytes: usize,
}

impl Unwinding {
    fn hear(&mut self, record: JitRecord<'_>) {
        match record {
            JitRecord::Unwinding { eh_frame } => {
                let fits = self.kept_bytes + eh_frame.len() <= MAX_KEPT_BYTES;
                self.next_eh_frame = if fits { eh_frame.into() } else { Vec::new() };
            }
            JitRecord::Load { start, code, .. } => {
                let function = Function {
                    size: code.len() as u64,
                    eh_frame: std::mem::take(&mut self.next_eh_frame),
                    table: None,
                };
                self.place(start, function);
            }
            JitRecord::Move { from, to, .. } => {
                if let Some(function) = self.remove(from) {
                    self.place(to, function);
                }
            }
            JitRecord::Lines { .. } => {}
        }
    }

    fn remove(&mut self, start: u64) -> Option<Function> {
        let function = self.functions.remove(&start)?;
        self.kept_bytes -= function.eh_frame.len() + OVERHEAD_BYTES;
        Some(function)
    }

    fn place(&mut self, start: u64, function: Function) {
        let end = start.saturating_add(function.size.max(1));
        while let Some((&other, replaced)) = self.functions.range(..end).next_back()
            && other.saturating_add(replaced.size) > start
        {
            self.remove(other);
        }
        if !function.eh_frame.is_empty() && (1..=u64::MAX - start).contains(&function.size) {
            self.kept_bytes += function.eh_frame.len() + OVERHEAD_BYTES;
            self.functions.insert(start, function);
        }
    }
}

/// One jitdump, and how far it has been read.
struct Followed {
    mapped_at: VirtAddr,
    offset: u64,
    reader: JitDump,
    unwinding: Unwinding,
}

#[derive(Default)]
struct Space {
    id: Option<u64>,
    visits_until_search: u32,
    search_gap: u32,
    followed: Option<Followed>,
}

/// An address space displaces whichever had its slot.
pub(super) struct JitDumps(Vec<Space>);

impl Default for JitDumps {
    fn default() -> Self {
        Self((0..SPACES).map(|_| Space::default()).collect())
    }
}

impl JitDumps {
    #[inline]
    fn space(&mut self, id: u64) -> &mut Space {
        let space = &mut self.0[index(id % SPACES)];
        if space.id != Some(id) {
            *space = Space {
                id: Some(id),
                ..Space::default()
            };
        }
        space
    }

    /// Counts a visit to generated code.
    #[inline]
    pub fn is_search_due(&mut self, space: u64) -> bool {
        let space = self.space(space);
        let left = space.visits_until_search.checked_sub(1);
        if left.is_none() {
            space.search_gap = (space.search_gap * 4).clamp(1, MAX_SEARCH_GAP);
        }
        space.visits_until_search = left.unwrap_or(space.search_gap);
        left.is_none()
    }

    #[cold]
    pub fn search<M: PhysicalMemory + ?Sized>(
        &mut self,
        areas: &Areas<M>,
        pid: u32,
        modules: &mut dyn Modules,
    ) -> Option<()> {
        let (paths, space) = (Paths::new(areas.view)?, self.space(areas.space()?));
        let code = (areas.after(VirtAddr(0), MAX_RANGES)).filter(|it| it.mapping.executable);
        let found = code.filter_map(|area| {
            let file = area
                .file
                .filter(|&file| paths.name_starts_with(file, *b"jit-"))?;
            Some(JitDumpFile {
                pid,
                path: paths
                    .of_file(file)
                    .filter(|path| path.ends_with(b".dump"))?,
                mapped_at: area.mapping.start.0..area.mapping.end.0,
            })
        });
        for file in found.take(MAX_FILES) {
            // A child has its parent's too.
            let is_own = file.path.ends_with(format!("-{pid}.dump").as_bytes());
            let mapped_at = VirtAddr(file.mapped_at.start);
            if (space.followed.as_ref()).is_none_or(|it| is_own && it.mapped_at != mapped_at) {
                let (offset, reader, unwinding) = Default::default();
                space.followed = Some(Followed {
                    mapped_at,
                    offset,
                    reader,
                    unwinding,
                });
            }
            if is_own {
                space.visits_until_search = u32::MAX;
            }
            modules.found_jit_dump(file);
        }
        Some(())
    }

    /// The function around `at` and its start, if it came with unwind information.
    pub fn function<M: PhysicalMemory + ?Sized>(
        &mut self,
        areas: &Areas<M>,
        at: VirtAddr,
    ) -> Option<(u64, &mut Function)> {
        let followed = self.space(areas.space()?).followed.as_mut()?;
        followed.catch_up(areas);
        let (&start, function) = followed
            .unwinding
            .functions
            .range_mut(..=at.0)
            .next_back()?;
        (at.0 - start < function.size).then_some((start, function))
    }
}

impl Followed {
    fn catch_up<M: PhysicalMemory + ?Sized>(&mut self, areas: &Areas<M>) -> Option<()> {
        let (view, layout) = (areas.view, areas.layout);
        let file = areas.at(self.mapped_at)?.file?;
        let size = view.u64(
            view.pointer(file.plus(layout.file_inode))?
                .plus(layout.inode_size),
        )?;
        let end = size.min(self.offset.saturating_add(MAX_BYTES_IN_A_WALK));
        while self.offset < end {
            let length = (end - self.offset).min(PAGE_SIZE as u64 - (self.offset & PAGE_MASK));
            let piece = &mut [0; PAGE_SIZE][..index(length)];
            areas.contents(file).read(self.offset, piece)?;
            (self.reader).read(piece, |record| self.unwinding.hear(record));
            self.offset += length;
        }
        Some(())
    }
}
