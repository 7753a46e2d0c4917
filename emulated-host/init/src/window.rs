//! The *window*: the memory that the emulated host shares with the front end.
//!
//! The engine writes a call there, then rings the *doorbell*, a port that stalls QEMU until the front
//! end has written the answer in the call's place. So only one side ever touches the window at a time.

/// The calls lie before this, and the simulator's board from it on.
pub const BOARD_OFFSET: usize = protocol::frame::MAX_BYTES;

/// A PCI BAR, so a power of two.
pub const WINDOW_BYTES: usize = (BOARD_OFFSET + size_of::<simulator::Board>()).next_power_of_two();

/// The PCI slot of the ivshmem device that is the window.
pub const WINDOW_SLOT: u8 = 0x10;

/// The I/O port of the debug console that is the doorbell.
pub const DOORBELL_PORT: u16 = 0xe9;
