//! Loads the simulator's plugin into QEMU.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;

use emulated_init::window::BOARD_OFFSET;
use simulator::{Geometry, Models, Setup};

/// QEMU's PC keeps this much RAM below 4 GiB, once it has too much to keep all of it there.
const LOW_RAM_BYTES: u64 = 3 << 30;
const SPLIT_RAM_BYTES: u64 = 7 << 29;

/// What to simulate. None of it is in a snapshot.
#[derive(Clone, Copy, Debug)]
pub struct Simulation {
    /// The shared object.
    pub plugin: &'static [u8],
    /// With `None` no counter is simulated. The plugin is then loaded only if QEMU can, and does nothing
    /// until the engine asks for counts by thread.
    pub models: Option<Models>,
    pub geometry: Geometry,
}

/// What QEMU is given for a simulation, to be kept until it has started.
pub struct Plugin {
    pub arguments: String,
    library: File,
    monitor: (UnixStream, UnixStream),
}

impl Plugin {
    /// `library` is an empty file.
    pub fn new(
        simulation: Simulation,
        mut library: File,
        window: &File,
        ram_bytes: u64,
    ) -> io::Result<Self> {
        library.write_all(simulation.plugin)?;
        let monitor = UnixStream::pair()?;
        let setup = Setup {
            models: simulation.models,
            geometry: simulation.geometry,
            board_fd: window.as_raw_fd(),
            board_offset: BOARD_OFFSET as u64,
            monitor_fd: monitor.0.as_raw_fd(),
            low_ram_bytes: match ram_bytes {
                SPLIT_RAM_BYTES.. => LOW_RAM_BYTES,
                _ => ram_bytes,
            },
        };
        let arguments = format!(
            "-plugin /proc/self/fd/{},{}
            -chardev socket,id=simulator,fd={} -mon chardev=simulator,mode=readline",
            library.as_raw_fd(),
            setup.to_argument(),
            monitor.1.as_raw_fd(),
        );
        Ok(Self {
            arguments,
            library,
            monitor,
        })
    }

    pub fn descriptors(&self) -> [i32; 3] {
        let (plugins_end, monitors_end) = &self.monitor;
        [
            self.library.as_raw_fd(),
            plugins_end.as_raw_fd(),
            monitors_end.as_raw_fd(),
        ]
    }
}
