//! Says what lies at an address of a process: a file, the heap, a stack or a program's variable.

use super::areas::Area;
use super::path::Paths;
use super::{GuestProcess, file_key};
use crate::{ModuleId, Object, PhysicalMemory, VirtAddr};

/// Past this many, all are forgotten.
const MAX_PATHS: usize = 1024;
/// A stack grows by a fault below its mapping, at most so far from the stack pointer.
const STACK_REACH: u64 = 64 << 10;

impl<M: PhysicalMemory + ?Sized> GuestProcess<'_, M> {
    /// The address, and the name of its mapping.
    pub fn describe_memory(&mut self, at: VirtAddr, object: &mut Object) -> Option<()> {
        object.address = Some(at);
        let (area, sp) = (self.areas.at(at), self.task.saved_sp()?);
        let name: &[u8] = match area {
            Some(Area { file: Some(it), .. }) => self.path_of(it)?,
            Some(area) if area.mapping.contains(sp) => b"[stack]",
            Some(_) if self.is_in_heap(at) => b"[heap]",
            Some(_) => b"[anon]",
            None if at.0.abs_diff(sp.0) <= STACK_REACH => b"[stack]",
            None => b"[unmapped]",
        };
        object.name.extend(name);
        Some(())
    }

    /// The same, and the place in a program if it is one.
    pub fn describe_variable(&mut self, at: VirtAddr, object: &mut Object) {
        self.describe_memory(at, object);
        object.variable = self.variable_at(at);
    }

    /// Those that start as zeros have no file, and follow the ones that have.
    fn variable_at(&mut self, at: VirtAddr) -> Option<(ModuleId, u64)> {
        let mut candidates = self.areas.downwards(self.areas.at(at)?).take(2);
        let (mapping, file) = candidates.find_map(|it| Some((it.mapping, it.file?)))?;
        drop(candidates);
        let (module, _) = (self.files).program_with_code_at(&self.areas, file, 0, self.modules)?;
        Some((module, mapping.offset_of(at)))
    }

    fn is_in_heap(&self, at: VirtAddr) -> bool {
        let (view, mm) = (self.areas.view, self.areas.mm);
        let bound = |member: u32| view.pointer(mm.plus(member));
        (view.tables.facts.layouts.objects.heap.as_ref())
            .and_then(|heap| Some(bound(heap.start)?..bound(heap.end)?))
            .is_some_and(|heap| heap.contains(&at))
    }

    fn path_of(&mut self, file: VirtAddr) -> Option<&[u8]> {
        let (view, paths) = (self.areas.view, &mut self.files.paths);
        let key = file_key(view, self.areas.layout, file)?;
        if !paths.contains_key(&key) {
            if paths.len() >= MAX_PATHS {
                paths.clear();
            }
            paths.insert(key, Paths::new(view)?.of_file(file)?);
        }
        paths.get(&key).map(Vec::as_slice)
    }
}
