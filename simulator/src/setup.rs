//! What a plugin is told when it is loaded.

use crate::{Geometry, Models, Shape};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Setup {
    /// With `None`, nothing is counted until the [`crate::Timesheet`] is opened.
    pub models: Option<Models>,
    pub geometry: Geometry,
    /// The descriptor of the file that holds the [`crate::Board`], and where in it that is.
    pub board_fd: i32,
    pub board_offset: u64,
    /// The descriptor of a socket to QEMU's monitor.
    pub monitor_fd: i32,
    /// So much RAM lies from address 0 up. The rest lies from 4 GiB up.
    pub low_ram_bytes: u64,
}

impl Setup {
    /// One option for QEMU to pass on.
    pub fn to_argument(self) -> String {
        let Geometry {
            instructions,
            data,
            last_level,
        } = self.geometry;
        let shapes = [instructions, data, last_level].map(|it| [it.bytes(), it.ways().into()]);
        let others = [
            self.models.is_some().into(),
            self.models.is_some_and(|it| it.caches).into(),
            self.models.is_some_and(|it| it.branches).into(),
            self.board_fd.unsigned_abs().into(),
            self.board_offset,
            self.monitor_fd.unsigned_abs().into(),
            self.low_ram_bytes,
        ];
        let numbers = shapes.as_flattened().iter().chain(&others);
        format!(
            "setup={}",
            numbers.map(u64::to_string).collect::<Vec<_>>().join(":")
        )
    }

    pub fn from_argument(argument: &str) -> Option<Self> {
        let mut numbers = argument.strip_prefix("setup=")?.split(':');
        let mut next = || numbers.next()?.parse::<u64>().ok();
        Some(Self {
            geometry: Geometry {
                instructions: Shape::first_level(next()?, next()?.try_into().ok()?).ok()?,
                data: Shape::first_level(next()?, next()?.try_into().ok()?).ok()?,
                last_level: Shape::last_level(next()?, next()?.try_into().ok()?).ok()?,
            },
            models: (next()? != 0).then_some(Models {
                caches: next()? != 0,
                branches: next()? != 0,
            }),
            board_fd: next()?.try_into().ok()?,
            board_offset: next()?,
            monitor_fd: next()?.try_into().ok()?,
            low_ram_bytes: next()?,
        })
    }
}
