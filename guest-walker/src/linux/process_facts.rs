//! What `/proc` would say of a process: its parent, its command line and its cgroup.

use super::{GuestProcess, TaskRef};
use crate::image::process_layout::CgroupLayout;
use crate::memory::index;
use crate::{PhysicalMemory, VirtAddr};

const MAX_COMMAND_LINE: u64 = 4096;
const MAX_CGROUP_DEPTH: usize = 32;
const NAME_MAX: usize = 255;

/// The guest chose every field.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub struct ProcessFacts {
    pub parent_pid: u32,
    /// Cut at 4 KiB. A kernel thread has none, nor has a process whose arguments are swapped out.
    pub argv: Vec<Vec<u8>>,
    /// From the root, as in `/system.slice/cron.service`. `None` in a kernel without cgroups.
    pub cgroup: Option<String>,
}

impl<M: PhysicalMemory + ?Sized> GuestProcess<'_, M> {
    pub fn arguments(&self) -> Option<Vec<Vec<u8>>> {
        let (view, mm) = (self.areas.view, self.areas.mm);
        let members = view.tables.facts.layouts.process.arguments?;
        let [start, end] = members.map(|member| view.pointer(mm.plus(member)));
        let mut bytes = vec![0; index(end?.above(start?).min(MAX_COMMAND_LINE))];
        self.read_resident(start?, &mut bytes)?;
        // A process that retitles itself pads the rest with zeros.
        let last = bytes.iter().rposition(|&byte| byte != 0)?;
        Some((bytes[..=last].split(|&byte| byte == 0).map(Vec::from)).collect())
    }
}

impl<M: PhysicalMemory + ?Sized> TaskRef<'_, M> {
    pub fn parent_pid(self) -> Option<u32> {
        let parent = self.pointer(self.layout.real_parent)?;
        self.view.u32(parent.plus(self.layout.tgid))
    }

    /// That of the unified hierarchy or, where version 1 is in use, the first that is not its root.
    pub fn cgroup(self) -> Option<String> {
        let view = self.view;
        let layout = view.tables.facts.layouts.process.cgroup.as_ref()?;
        let set = self.pointer(layout.task_set)?;
        let of_controllers = (0..layout.controllers).filter_map(|number| {
            let state = view.pointer(set.plus(layout.set_controllers).plus(number * 8))?;
            view.pointer(state.plus(layout.controller_group))
        });
        let path = std::iter::once(view.pointer(set.plus(layout.set_unified))?)
            .chain(of_controllers)
            .filter_map(|group| self.path_of(group, layout))
            .find(|path| !path.is_empty());
        Some(path.unwrap_or_else(|| "/".to_owned()))
    }

    /// It is empty for a root.
    fn path_of(self, group: VirtAddr, layout: &CgroupLayout) -> Option<String> {
        let view = self.view;
        let (mut node, mut path) = (view.pointer(group.plus(layout.group_node))?, String::new());
        for _ in 0..MAX_CGROUP_DEPTH {
            let Some(parent) = view.pointer(node.plus(layout.node_parent)) else {
                break;
            };
            let name = view.string(view.pointer(node.plus(layout.node_name))?, NAME_MAX)?;
            (node, path) = (parent, format!("/{name}{path}"));
        }
        Some(path)
    }
}
