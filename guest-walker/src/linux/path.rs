//! Works out the path and the file system of an open file.

use super::{KernelView, TaskRef};
use crate::image::layout::PathLayout;
use crate::memory::index;
use crate::{FileKey, PhysicalMemory, VirtAddr};

const PATH_MAX: usize = 4096;
const NAME_MAX: u32 = 1024;

/// A `struct path`: a directory entry, and the mount through which it was reached.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Place {
    mount: VirtAddr,
    dentry: VirtAddr,
}

pub(super) struct Paths<'a, M: ?Sized> {
    view: &'a KernelView<'a, M>,
    layout: &'a PathLayout,
}

impl<'a, M: PhysicalMemory + ?Sized> Paths<'a, M> {
    pub fn new(view: &'a KernelView<'a, M>) -> Option<Self> {
        Some(Self {
            view,
            layout: view.tables.facts.layouts.path.as_ref()?,
        })
    }

    pub fn file_system(&self, super_block: VirtAddr) -> Option<String> {
        self.view.string(self.type_name(super_block)?, 32)
    }

    /// Whether the file is the host's. It allocates nothing.
    pub fn is_shared(&self, file: FileKey) -> bool {
        let name = self.type_name(VirtAddr(file.super_block));
        name.and_then(|at| self.view.array(at)) == Some(*b"virtiofs\0")
    }

    /// It allocates nothing.
    pub fn name_starts_with<const N: usize>(&self, file: VirtAddr, prefix: [u8; N]) -> bool {
        let name = (self.place(file.plus(self.layout.file_path))).and_then(|place| {
            self.view
                .pointer(place.dentry.plus(self.layout.dentry_name))
        });
        name.and_then(|at| self.view.array(at)) == Some(prefix)
    }

    fn type_name(&self, super_block: VirtAddr) -> Option<VirtAddr> {
        let (view, layout) = (self.view, self.layout);
        let kind = view.pointer(super_block.plus(layout.super_block_type))?;
        view.pointer(kind.plus(layout.type_name))
    }

    /// The path from init's root or, for a file outside that, from the root of its own mounts.
    pub fn of_file(&self, file: VirtAddr) -> Option<Vec<u8>> {
        let (view, layout) = (self.view, self.layout);
        let own = self.place(file.plus(layout.file_path))?;
        let mut place = self.overlay_place(file, own).unwrap_or(own);
        let root = self.root_of_init();
        let mut path = Vec::new();
        for _ in 0..PATH_MAX {
            if Some(place) == root || path.len() > PATH_MAX {
                break;
            }
            if Some(place.dentry) == view.pointer(place.mount.plus(layout.mount_root)) {
                let mount = view.pointer(place.mount.plus(layout.mount_parent))?;
                if mount == place.mount {
                    break;
                }
                place = Place {
                    mount,
                    dentry: view.pointer(place.mount.plus(layout.mount_point))?,
                };
                continue;
            }
            path = [b"/".to_vec(), self.name(place.dentry)?, path].concat();
            match view.pointer(place.dentry.plus(layout.dentry_parent))? {
                // A file in no directory, such as a memfd.
                parent if parent == place.dentry => break,
                parent => place.dentry = parent,
            }
        }
        Some(path)
    }

    /// By a name of its inode, which under an overlay is that of a layer.
    pub fn within_file_system(&self, file: VirtAddr) -> Option<Vec<u8>> {
        let (view, (inode_names, dentry_alias)) = (self.view, self.layout.aliases?);
        let inode =
            view.pointer(file.plus(view.tables.facts.layouts.mapping.as_ref()?.file_inode))?;
        let mut dentry = view.pointer(inode.plus(inode_names))?.minus(dentry_alias);
        let mut path = Vec::new();
        while path.len() <= PATH_MAX {
            let parent = view.pointer(dentry.plus(self.layout.dentry_parent))?;
            if parent == dentry {
                return Some(path);
            }
            (path, dentry) = ([b"/".to_vec(), self.name(dentry)?, path].concat(), parent);
        }
        None
    }

    /// The path that was opened, if `file` is one that overlayfs opened in a layer instead.
    ///
    /// The flag that says so has changed its value between releases, and BTF does not record it.
    /// So this reads what would follow such a file, and checks that it is the same name in an
    /// overlay, while the file's own mount is a private one that hangs from no other.
    fn overlay_place(&self, file: VirtAddr, own: Place) -> Option<Place> {
        let place = self.place(file.plus(self.layout.backing_file_user_path?))?;
        let super_block = self
            .view
            .pointer(place.dentry.plus(self.layout.dentry_super_block))?;
        let fits = self
            .view
            .pointer(own.mount.plus(self.layout.mount_parent))?
            == own.mount
            && self.file_system(super_block)? == "overlay"
            && self.name(place.dentry)? == self.name(own.dentry)?;
        fits.then_some(place)
    }

    fn root_of_init(&self) -> Option<Place> {
        let first = TaskRef::first(self.view)?;
        let init = first.pointer(first.layout.tasks)?.minus(first.layout.tasks);
        self.place(
            self.view
                .pointer(init.plus(self.layout.task_fs))?
                .plus(self.layout.fs_root),
        )
    }

    fn place(&self, path: VirtAddr) -> Option<Place> {
        Some(Place {
            mount: self
                .view
                .pointer(path.plus(self.layout.path_mount))?
                .minus(self.layout.mount_public),
            dentry: self.view.pointer(path.plus(self.layout.path_dentry))?,
        })
    }

    fn name(&self, dentry: VirtAddr) -> Option<Vec<u8>> {
        let length = self.view.u32(dentry.plus(self.layout.dentry_name_length))?;
        let mut name = vec![0; index(length.min(NAME_MAX))];
        self.view.read(
            self.view.pointer(dentry.plus(self.layout.dentry_name))?,
            &mut name,
        )?;
        Some(name)
    }
}
