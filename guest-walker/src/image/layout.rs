//! The offsets of the kernel's structure members that the walker reads.
//!
//! Where a member was renamed or moved, each spelling is tried: no version number is consulted.

use serde::{Deserialize, Serialize};

use super::Missing;
use super::btf::{Btf, Found};
use super::landmarks::Landmarks;
use super::object_layout::ObjectLayouts;
use super::process_layout::ProcessLayouts;

/// Each group is absent if the kernel lacks any part of it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Layouts {
    pub task: Option<TaskLayout>,
    pub mapping: Option<MappingLayout>,
    pub path: Option<PathLayout>,
    pub page_cache: Option<PageCacheLayout>,
    pub module: Option<ModuleLayout>,
    pub bpf: Option<BpfLayout>,
    pub objects: ObjectLayouts,
    pub process: ProcessLayouts,
}

impl Layouts {
    pub(super) fn read(btf: &Btf, landmarks: &Landmarks, missing: &mut Vec<Missing>) -> Self {
        fn note<T>(layout: Found<T>, missing: &mut Vec<Missing>) -> Option<T> {
            layout
                .map_err(|name| missing.push(Missing::Member(name.to_owned())))
                .ok()
        }
        Self {
            task: landmarks
                .init_task
                .and_then(|_| note(TaskLayout::read(btf, landmarks), missing)),
            mapping: note(MappingLayout::read(btf), missing),
            path: note(PathLayout::read(btf), missing),
            page_cache: note(PageCacheLayout::read(btf), missing),
            module: landmarks
                .modules
                .and_then(|_| note(ModuleLayout::read(btf), missing)),
            bpf: landmarks
                .bpf_kallsyms
                .and_then(|_| note(BpfLayout::read(btf), missing)),
            objects: ObjectLayouts::read(btf),
            process: ProcessLayouts::read(btf),
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct TaskLayout {
    /// The per-CPU variable that points to the running task.
    pub current: u64,
    /// The per-CPU variable that points to the task which the scheduler has chosen.
    pub chosen: Option<u64>,
    pub state: u32,
    pub stack: u32,
    pub flags: u32,
    /// Absent without SMP.
    pub on_cpu: Option<u32>,
    pub tasks: u32,
    pub mm: u32,
    pub in_execve_bit: u32,
    pub in_iowait_bit: Option<u32>,
    pub thread_status: Option<u32>,
    pub pid: u32,
    pub tgid: u32,
    pub real_parent: u32,
    pub group_leader: u32,
    pub thread_node: u32,
    pub voluntary_switches: u32,
    pub involuntary_switches: u32,
    pub start_time: u32,
    pub comm: u32,
    pub signal: u32,
    pub saved_sp: u32,
    pub fs_base: u32,
    pub signal_thread_head: u32,
}

impl TaskLayout {
    fn read(btf: &Btf, landmarks: &Landmarks) -> Found<Self> {
        let within = |variable: Option<u64>, member| {
            Some(variable?.wrapping_add(btf.offset(member).ok()?.into()))
        };
        let in_execve = "task_struct.in_execve";
        Ok(Self {
            // From 6.2 to 6.14 it was a member of pcpu_hot.
            current: (landmarks.current_task)
                .or_else(|| within(landmarks.pcpu_hot, "pcpu_hot.current_task"))
                .ok_or("current_task")?,
            chosen: within(landmarks.runqueues, "rq.curr"),
            state: btf
                .offset("task_struct.__state")
                .or(btf.offset("task_struct.state"))?,
            stack: btf.offset("task_struct.stack")?,
            flags: btf.offset("task_struct.flags")?,
            on_cpu: btf.offset("task_struct.on_cpu").ok(),
            tasks: btf.offset("task_struct.tasks")?,
            mm: btf.offset("task_struct.mm")?,
            in_execve_bit: btf.member(in_execve).ok_or(in_execve)?.bit_offset,
            in_iowait_bit: (btf.member("task_struct.in_iowait")).map(|it| it.bit_offset),
            thread_status: btf.offset("task_struct.thread_info.status").ok(),
            pid: btf.offset("task_struct.pid")?,
            tgid: btf.offset("task_struct.tgid")?,
            real_parent: btf.offset("task_struct.real_parent")?,
            group_leader: btf.offset("task_struct.group_leader")?,
            thread_node: btf.offset("task_struct.thread_node")?,
            voluntary_switches: btf.offset("task_struct.nvcsw")?,
            involuntary_switches: btf.offset("task_struct.nivcsw")?,
            start_time: btf.offset("task_struct.start_time")?,
            comm: btf.offset("task_struct.comm")?,
            signal: btf.offset("task_struct.signal")?,
            saved_sp: btf.offset("task_struct.thread.sp")?,
            fs_base: btf.offset("task_struct.thread.fsbase")?,
            signal_thread_head: btf.offset("signal_struct.thread_head")?,
        })
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct MappingLayout {
    pub tree: TreeLayout,
    pub mm_pgd: u32,
    pub mm_id: u32,
    /// Since 6.4, in kernels that lock each mapping.
    pub mm_changes: Option<u32>,
    pub mm_vdso: u32,
    pub mm_vdso_image: u32,
    pub vdso_data: u32,
    pub vdso_size: u32,
    pub vma_start: u32,
    pub vma_end: u32,
    pub vma_flags: u32,
    pub vma_page_offset: u32,
    pub vma_file: u32,
    pub file_inode: u32,
    pub inode_super_block: u32,
    pub inode_number: u32,
    pub inode_size: u32,
    pub inode_changed_seconds: u32,
    pub inode_changed_nanoseconds: u32,
    pub inode_generation: u32,
}

/// What holds a process's mappings.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum TreeLayout {
    Maple(MapleLayout),
    /// Before 6.1.
    RedBlack(RedBlackLayout),
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct RedBlackLayout {
    pub mm_root: u32,
    pub vma_node: u32,
    pub left: u32,
    pub right: u32,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct MapleLayout {
    pub mm_root: u32,
    pub range_node: MapleNodeLayout,
    pub allocation_node: MapleNodeLayout,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct MapleNodeLayout {
    pub pivots: u32,
    /// The slots follow the pivots directly, and are one more in number.
    pub slots: u32,
}

impl TreeLayout {
    fn read(btf: &Btf) -> Found<Self> {
        if let Ok(mm_root) = btf.offset("mm_struct.mm_rb.rb_node") {
            return Ok(Self::RedBlack(RedBlackLayout {
                mm_root,
                vma_node: btf.offset("vm_area_struct.vm_rb")?,
                left: btf.offset("rb_node.rb_left")?,
                right: btf.offset("rb_node.rb_right")?,
            }));
        }
        let node = |pivots, slots| -> Found<_> {
            let node = MapleNodeLayout {
                pivots: btf.offset(pivots)?,
                slots: btf.offset(slots)?,
            };
            if node.slots < 256 {
                Ok(node)
            } else {
                Err(slots)
            }
        };
        Ok(Self::Maple(MapleLayout {
            mm_root: btf.offset("mm_struct.mm_mt.ma_root")?,
            range_node: node("maple_range_64.pivot", "maple_range_64.slot")?,
            allocation_node: node("maple_arange_64.pivot", "maple_arange_64.slot")?,
        }))
    }
}

impl MappingLayout {
    fn read(btf: &Btf) -> Found<Self> {
        Ok(Self {
            tree: TreeLayout::read(btf)?,
            mm_pgd: btf.offset("mm_struct.pgd")?,
            mm_id: btf.offset("mm_struct.context.ctx_id")?,
            mm_changes: btf.offset("mm_struct.mm_lock_seq").ok(),
            mm_vdso: btf.offset("mm_struct.context.vdso")?,
            mm_vdso_image: btf.offset("mm_struct.context.vdso_image")?,
            vdso_data: btf.offset("vdso_image.data")?,
            vdso_size: btf.offset("vdso_image.size")?,
            vma_start: btf.offset("vm_area_struct.vm_start")?,
            vma_end: btf.offset("vm_area_struct.vm_end")?,
            vma_flags: btf.offset("vm_area_struct.vm_flags")?,
            vma_page_offset: btf.offset("vm_area_struct.vm_pgoff")?,
            vma_file: btf.offset("vm_area_struct.vm_file")?,
            file_inode: btf.offset("file.f_inode")?,
            inode_super_block: btf.offset("inode.i_sb")?,
            inode_number: btf.offset("inode.i_ino")?,
            inode_size: btf.offset("inode.i_size")?,
            // Renamed in 6.6, and split in 6.11.
            inode_changed_seconds: (btf.offset("inode.i_ctime.tv_sec"))
                .or(btf.offset("inode.__i_ctime.tv_sec"))
                .or(btf.offset("inode.i_ctime_sec"))?,
            inode_changed_nanoseconds: (btf.offset("inode.i_ctime.tv_nsec"))
                .or(btf.offset("inode.__i_ctime.tv_nsec"))
                .or(btf.offset("inode.i_ctime_nsec"))?,
            inode_generation: btf.offset("inode.i_generation")?,
        })
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct PathLayout {
    pub file_path: u32,
    /// Since 6.7, overlayfs keeps the path that was opened here, and the layer's in `f_path`.
    pub backing_file_user_path: Option<u32>,
    pub path_mount: u32,
    pub path_dentry: u32,
    pub dentry_parent: u32,
    pub dentry_name: u32,
    pub dentry_name_length: u32,
    pub dentry_super_block: u32,
    /// Where an inode has the list of its names, and where each of those is linked into it.
    pub aliases: Option<(u32, u32)>,
    pub mount_public: u32,
    pub mount_root: u32,
    pub mount_parent: u32,
    pub mount_point: u32,
    pub super_block_type: u32,
    pub type_name: u32,
    pub task_fs: u32,
    pub fs_root: u32,
}

impl PathLayout {
    fn read(btf: &Btf) -> Found<Self> {
        Ok(Self {
            file_path: btf.offset("file.f_path")?,
            backing_file_user_path: btf.offset("backing_file.user_path").ok(),
            path_mount: btf.offset("path.mnt")?,
            path_dentry: btf.offset("path.dentry")?,
            dentry_parent: btf.offset("dentry.d_parent")?,
            dentry_name: btf.offset("dentry.d_name.name")?,
            dentry_name_length: btf.offset("dentry.d_name.len")?,
            dentry_super_block: btf.offset("dentry.d_sb")?,
            aliases: (btf.offset("inode.i_dentry").ok()).zip(
                (btf.offset("dentry.d_u.d_alias")
                    .or(btf.offset("dentry.d_alias")))
                .ok(),
            ),
            mount_public: btf.offset("mount.mnt")?,
            mount_root: btf.offset("mount.mnt.mnt_root")?,
            mount_parent: btf.offset("mount.mnt_parent")?,
            mount_point: btf.offset("mount.mnt_mountpoint")?,
            super_block_type: btf.offset("super_block.s_type")?,
            type_name: btf.offset("file_system_type.name")?,
            task_fs: btf.offset("task_struct.fs")?,
            fs_root: btf.offset("fs_struct.root")?,
        })
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct PageCacheLayout {
    pub file_mapping: u32,
    pub mapping_head: u32,
    pub node_shift: u32,
    pub node_slots: u32,
    pub node_slot_count: u32,
    pub page_size: u32,
    pub page_flags: u32,
    /// Before 5.17, a huge page fills each of its slots, and only this says which is its first.
    pub huge_page_index: Option<u32>,
    pub up_to_date_bit: u32,
    pub section_size: Option<u32>,
}

impl PageCacheLayout {
    fn read(btf: &Btf) -> Found<Self> {
        let slots = "xa_node.slots";
        let slot_count = btf.member_size(slots).map(|size| size / 8);
        Ok(Self {
            file_mapping: btf.offset("file.f_mapping")?,
            mapping_head: btf.offset("address_space.i_pages.xa_head")?,
            node_shift: btf.offset("xa_node.shift")?,
            node_slots: btf.offset(slots)?,
            node_slot_count: slot_count
                .filter(|count| count.is_power_of_two())
                .ok_or(slots)?,
            page_size: btf.size_of("page")?,
            page_flags: btf.offset("page.flags")?,
            huge_page_index: (btf.offset("page.index").ok())
                .filter(|_| btf.structure_size("folio_batch").is_none()),
            up_to_date_bit: btf.enumerator("PG_uptodate").ok_or("PG_uptodate")?,
            section_size: btf.size_of("mem_section").ok(),
        })
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ModuleLayout {
    pub list: u32,
    pub name: u32,
    /// The text, and the init text.
    pub regions: [RegionLayout; 2],
    /// Absent in kernels without ORC.
    pub orc: Option<ModuleOrcLayout>,
    pub kallsyms: u32,
    pub symbols: u32,
    pub symbol_count: u32,
    pub strings: u32,
    /// The module's sysfs node, and that node's id, which differs for each load.
    pub sysfs_id: Option<(u32, u32)>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct RegionLayout {
    pub base: u32,
    pub size: u32,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct ModuleOrcLayout {
    pub count: u32,
    pub starts: u32,
    pub entries: u32,
}

impl ModuleLayout {
    fn read(btf: &Btf) -> Found<Self> {
        let region = |base, size| -> Found<_> {
            Ok(RegionLayout {
                base: btf.offset(base)?,
                size: btf.offset(size)?,
            })
        };
        // 6.4 replaced the two layouts with an array that has one entry for each kind of memory.
        let memory = |kind: &'static str| -> Found<_> {
            let position = btf.enumerator(kind).ok_or(kind)?;
            let entry = position.wrapping_mul(btf.size_of("module_memory")?);
            let entry = entry.wrapping_add(btf.offset("module.mem")?);
            let RegionLayout { base, size } = region("module_memory.base", "module_memory.size")?;
            Ok(RegionLayout {
                base: entry.wrapping_add(base),
                size: entry.wrapping_add(size),
            })
        };
        let orc = || -> Found<_> {
            Ok(ModuleOrcLayout {
                count: btf.offset("module.arch.num_orcs")?,
                starts: btf.offset("module.arch.orc_unwind_ip")?,
                entries: btf.offset("module.arch.orc_unwind")?,
            })
        };
        Ok(Self {
            list: btf.offset("module.list")?,
            name: btf.offset("module.name")?,
            regions: [
                region("module.core_layout.base", "module.core_layout.text_size")
                    .or_else(|_| memory("MOD_TEXT"))?,
                region("module.init_layout.base", "module.init_layout.text_size")
                    .or_else(|_| memory("MOD_INIT_TEXT"))?,
            ],
            orc: orc().ok(),
            kallsyms: btf.offset("module.kallsyms")?,
            symbols: btf.offset("mod_kallsyms.symtab")?,
            symbol_count: btf.offset("mod_kallsyms.num_symtab")?,
            strings: btf.offset("mod_kallsyms.strtab")?,
            sysfs_id: btf
                .offset("module.mkobj.kobj.sd")
                .ok()
                .zip(btf.offset("kernfs_node.id").ok()),
        })
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct BpfLayout {
    pub start: u32,
    pub end: u32,
    pub name: u32,
    pub list: u32,
}

impl BpfLayout {
    fn read(btf: &Btf) -> Found<Self> {
        Ok(Self {
            start: btf.offset("bpf_ksym.start")?,
            end: btf.offset("bpf_ksym.end")?,
            name: btf.offset("bpf_ksym.name")?,
            list: btf.offset("bpf_ksym.lnode")?,
        })
    }
}
