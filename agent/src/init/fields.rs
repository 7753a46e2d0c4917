//! Reads the fields of a record from the kernel by their offsets.

/// A field past the record's end reads as zero or empty.
#[derive(Clone, Copy)]
pub struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    pub fn from(self, offset: usize) -> Self {
        Self(self.0.get(offset..).unwrap_or_default())
    }

    pub fn u32(self, offset: usize) -> u32 {
        self.from(offset)
            .0
            .first_chunk()
            .copied()
            .map_or(0, u32::from_ne_bytes)
    }

    pub fn u64(self, offset: usize) -> u64 {
        self.from(offset)
            .0
            .first_chunk()
            .copied()
            .map_or(0, u64::from_ne_bytes)
    }

    /// A string that ends with a NUL.
    pub fn text(self, offset: usize) -> &'a [u8] {
        self.from(offset)
            .0
            .split(|&byte| byte == 0)
            .next()
            .unwrap_or_default()
    }
}
