//! The offsets by which a process's command line and cgroup are read.

use serde::{Deserialize, Serialize};

use super::btf::{Btf, Found};

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct ProcessLayouts {
    /// Where `mm_struct` has their start and their end.
    pub arguments: Option<[u32; 2]>,
    /// Absent in a kernel without cgroups.
    pub cgroup: Option<CgroupLayout>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct CgroupLayout {
    pub task_set: u32,
    pub set_unified: u32,
    pub set_controllers: u32,
    pub controllers: u32,
    pub controller_group: u32,
    pub group_node: u32,
    pub node_parent: u32,
    pub node_name: u32,
}

impl ProcessLayouts {
    pub(super) fn read(btf: &Btf) -> Self {
        let arguments = || -> Found<_> {
            Ok([
                btf.offset("mm_struct.arg_start")?,
                btf.offset("mm_struct.arg_end")?,
            ])
        };
        Self {
            arguments: arguments().ok(),
            cgroup: CgroupLayout::read(btf).ok(),
        }
    }
}

impl CgroupLayout {
    fn read(btf: &Btf) -> Found<Self> {
        Ok(Self {
            task_set: btf.offset("task_struct.cgroups")?,
            set_unified: btf.offset("css_set.dfl_cgrp")?,
            set_controllers: btf.offset("css_set.subsys")?,
            controllers: (btf.member_size("css_set.subsys").unwrap_or(0) / 8).min(32),
            controller_group: btf.offset("cgroup_subsys_state.cgroup")?,
            group_node: btf.offset("cgroup.kn")?,
            // Renamed in 6.15.
            node_parent: (btf.offset("kernfs_node.parent"))
                .or(btf.offset("kernfs_node.__parent"))?,
            node_name: btf.offset("kernfs_node.name")?,
        })
    }
}
