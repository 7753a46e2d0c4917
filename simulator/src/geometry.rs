//! The sizes and ways of the caches.

use std::fmt;

pub const LINE_BYTES: u64 = 64;
pub(crate) const MAX_FIRST_LEVEL_LINES: usize = 1 << 14;
const MAX_WAYS: u32 = 64;

/// One cache. Its number of sets is a power of two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    bytes: u64,
    ways: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BadShape {
    Ways,
    /// With the nearest size that would do.
    Sets(Shape),
    TooLarge {
        limit_bytes: u64,
    },
}

impl Shape {
    pub fn first_level(bytes: u64, ways: u32) -> Result<Self, BadShape> {
        Self::new(bytes, ways, MAX_FIRST_LEVEL_LINES as u64 * LINE_BYTES)
    }

    pub fn last_level(bytes: u64, ways: u32) -> Result<Self, BadShape> {
        Self::new(bytes, ways, 1 << 30)
    }

    fn new(bytes: u64, ways: u32, limit_bytes: u64) -> Result<Self, BadShape> {
        if !(1..=MAX_WAYS).contains(&ways) {
            return Err(BadShape::Ways);
        }
        if bytes > limit_bytes {
            return Err(BadShape::TooLarge { limit_bytes });
        }
        let set_bytes = u64::from(ways) * LINE_BYTES;
        let below = set_bytes << (bytes / set_bytes).max(1).ilog2();
        if below == bytes {
            return Ok(Self { bytes, ways });
        }
        let is_nearer_above = 2 * bytes > 3 * below && 2 * below <= limit_bytes;
        let bytes = if is_nearer_above { 2 * below } else { below };
        Err(BadShape::Sets(Self { bytes, ways }))
    }

    pub fn bytes(self) -> u64 {
        self.bytes
    }

    pub fn ways(self) -> u32 {
        self.ways
    }

    pub(crate) fn sets(self) -> u64 {
        self.bytes / LINE_BYTES / u64::from(self.ways)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Geometry {
    /// Each vCPU has these two.
    pub instructions: Shape,
    pub data: Shape,
    pub last_level: Shape,
}

impl Default for Geometry {
    fn default() -> Self {
        let shape = |bytes, ways| Shape { bytes, ways };
        Self {
            instructions: shape(32 << 10, 8),
            data: shape(32 << 10, 8),
            last_level: shape(8 << 20, 16),
        }
    }
}

struct Size(u64);

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let thousands = (self.0.trailing_zeros() / 10).min(3);
        let unit = ["B", "K", "M", "G"][thousands as usize];
        write!(f, "{}{unit}", self.0 >> (10 * thousands))
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", Size(self.bytes), self.ways)
    }
}

/// As `--cache` takes it.
impl fmt::Display for Geometry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (instructions, data, last_level) = (self.instructions, self.data, self.last_level);
        write!(f, "L1I={instructions},L1D={data},LL={last_level}")
    }
}

impl fmt::Display for BadShape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Ways => write!(f, "a cache has 1 to {MAX_WAYS} ways"),
            Self::Sets(nearest) => write!(
                f,
                "the size must be a power of two times the ways times {LINE_BYTES} bytes; \
                 the nearest is {nearest}"
            ),
            Self::TooLarge { limit_bytes } => write!(f, "the limit is {}", Size(limit_bytes)),
        }
    }
}

impl std::error::Error for BadShape {}
