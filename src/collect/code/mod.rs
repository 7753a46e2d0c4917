//! The guest's code as the front end knows it: each module's number, symbols and unwind table.
//!
//! No program is opened on the host by the path that the guest reports. A shared file is found by its
//! inode number, a `--symfs` file by its build id, and any other comes from the guest's memory or disk.

mod archive;
mod catalog;
mod disks;
mod elf;
mod guest_copy;
mod kernel;
mod partial;
mod sites;
mod symfs;
mod tables;

pub use catalog::{Catalog, Module, NAMELESS, Places};
pub use disks::Disks;
pub use kernel::{KernelFiles, check_types, explain_lack, kernel_source, read_types};
pub use sites::Sites;
pub use symfs::Symfs;
pub use tables::{Tables, map};
