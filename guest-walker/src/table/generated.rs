//! The table of one generated function, from the unwind information in a jitdump.

use gimli::BaseAddresses;

use super::program::Code;
use super::rows::Rows;
use super::{UnwindTable, dwarf};
use crate::memory::index;

impl UnwindTable {
    /// Offsets count from the function's start. `eh_frame` is laid out as if it followed the code.
    pub fn of_generated(size: u32, eh_frame: &[u8]) -> Self {
        // Only the extent matters: nothing is inferred from these bytes.
        let blank = vec![0; index(size)];
        let (code, mut rows) = (Code::at_zero(&blank), Rows::default());
        let bases = BaseAddresses::default().set_eh_frame(u64::from(size).next_multiple_of(8));
        dwarf::add_eh_frame_bytes(eh_frame, &bases, &code, &mut rows);
        rows.drop_overlaps(&code);
        rows.finish(&code)
    }
}
