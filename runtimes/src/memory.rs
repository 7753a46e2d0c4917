//! Reads of a process's memory, for the length of one walk.

use std::cell::Cell;
use std::fmt;
use std::ops::{Add, Sub};

use guest_walker::{Process, VirtAddr};

/// Whatever the structures say, a walk reads no more than this many times, or 64-byte lines.
const FUEL: usize = 1 << 19;
const LINE: usize = 64;

/// An address in the process. Arithmetic wraps, since its operands come from there.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Address(pub u64);

impl Address {
    #[inline]
    pub fn offset(self, bytes: impl Into<i64>) -> Self {
        Self(self.0.wrapping_add_signed(bytes.into()))
    }

    /// The distance above `base`. It is huge below `base`, so one comparison tests a range.
    #[inline]
    pub fn above(self, base: Self) -> u64 {
        self.0.wrapping_sub(base.0)
    }

    /// Of an element in an array that starts here.
    #[inline]
    pub fn element(self, index: impl Into<u64>, size: u64) -> Self {
        self + index.into().wrapping_mul(size)
    }

    #[inline]
    pub fn non_null(self) -> Option<Self> {
        (self.0 != 0).then_some(self)
    }
}

impl Add<u64> for Address {
    type Output = Self;

    #[inline]
    fn add(self, bytes: u64) -> Self {
        Self(self.0.wrapping_add(bytes))
    }
}

impl Sub<u64> for Address {
    type Output = Self;

    #[inline]
    fn sub(self, bytes: u64) -> Self {
        Self(self.0.wrapping_sub(bytes))
    }
}

impl From<VirtAddr> for Address {
    #[inline]
    fn from(at: VirtAddr) -> Self {
        Self(at.0)
    }
}

impl From<Address> for VirtAddr {
    #[inline]
    fn from(at: Address) -> Self {
        Self(at.0)
    }
}

impl fmt::Debug for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x}", self.0)
    }
}

/// A word costs about 50 instructions, and a short run of bytes about twice that.
#[derive(Clone, Copy)]
pub(crate) struct Memory<'a> {
    process: &'a dyn Process,
    fuel: &'a Fuel,
}

pub(crate) struct Fuel(Cell<usize>);

impl Default for Fuel {
    fn default() -> Self {
        Self(Cell::new(FUEL))
    }
}

impl<'a> Memory<'a> {
    pub fn new(process: &'a dyn Process, fuel: &'a Fuel) -> Self {
        Self { process, fuel }
    }

    #[inline]
    fn spend(self, amount: usize) -> Option<()> {
        self.fuel.0.set(self.fuel.0.get().checked_sub(amount)?);
        Some(())
    }

    #[inline]
    pub fn read(self, at: Address, into: &mut [u8]) -> Option<()> {
        self.spend(1 + into.len() / LINE)?;
        self.process.read_data(at.into(), into)
    }

    #[inline]
    pub fn array<const N: usize>(self, at: Address) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        self.read(at, &mut bytes).map(|()| bytes)
    }

    /// `length` bytes, unless that is more than `limit`. It allocates.
    pub fn bytes(self, at: Address, length: u64, limit: usize) -> Option<Vec<u8>> {
        let length = usize::try_from(length).ok().filter(|&it| it <= limit)?;
        self.spend(length / LINE)?;
        let mut bytes = vec![0; length];
        self.process.read_data(at.into(), &mut bytes)?;
        Some(bytes)
    }

    #[inline]
    pub fn u64(self, at: Address) -> Option<u64> {
        self.spend(1)?;
        self.process.read_word(at.into())
    }

    /// A pointer, which may be null.
    #[inline]
    pub fn address(self, at: Address) -> Option<Address> {
        self.u64(at).map(Address)
    }

    /// A pointer that is not null.
    #[inline]
    pub fn pointer(self, at: Address) -> Option<Address> {
        self.address(at)?.non_null()
    }

    /// `N` bytes, by way of the aligned word that holds them if one does.
    #[inline]
    fn small<const N: usize>(self, at: Address) -> Option<[u8; N]> {
        let within = (at.0 % 8) as usize;
        if within + N > 8 {
            return self.array(at);
        }
        let word = self.u64(Address(at.0 & !7))? >> (8 * within);
        word.to_le_bytes().first_chunk().copied()
    }

    #[inline]
    pub fn u32(self, at: Address) -> Option<u32> {
        self.small(at).map(u32::from_le_bytes)
    }

    #[inline]
    pub fn i32(self, at: Address) -> Option<i32> {
        self.small(at).map(i32::from_le_bytes)
    }

    #[inline]
    pub fn u16(self, at: Address) -> Option<u16> {
        self.small(at).map(u16::from_le_bytes)
    }

    #[inline]
    pub fn u8(self, at: Address) -> Option<u8> {
        self.small(at).map(u8::from_le_bytes)
    }

    /// A C string, cut at `limit` bytes. It allocates.
    pub fn c_string(self, at: Address, limit: usize) -> Option<String> {
        let mut bytes = Vec::new();
        for offset in 0..limit as u64 {
            match self.u8(at + offset)? {
                0 => break,
                byte => bytes.push(byte),
            }
        }
        Some(String::from_utf8_lossy(&bytes).into_owned())
    }
}
