//! What the simulator needs of the emulator that feeds it.

/// The emulator, while it runs a block.
pub trait Emulator: Copy {
    /// Any virtual address in the page of that block.
    fn code_address(self) -> Option<u64>;

    /// Has the vCPU leave the guest at the end of that block.
    fn stop(self);
}

/// A load or a store that has just been made. Most need none of these methods.
pub trait Access: Copy {
    fn bytes(self) -> u64;
    fn is_store(self) -> bool;
    /// Where one of its bytes is, unless that is not memory.
    fn physical(self, address: u64) -> Option<u64>;
    /// From the start of the block to its instruction.
    fn distance(self) -> u64;
}
