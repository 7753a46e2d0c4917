//! The values of the facts in one process.

use super::description::{Description, Source};
use super::fact::Fact;
use crate::memory::{Address, Memory};

#[derive(Clone, Copy)]
struct Known {
    /// A member's offset, a static variable's address, a size or a constant.
    number: u64,
    width: u8,
}

#[derive(Clone, Copy)]
pub(super) struct Layout {
    facts: [Option<Known>; Fact::ALL.len()],
    pub major: u64,
    pub stub_list: Option<Address>,
}

impl Layout {
    pub fn read(description: &Description, bias: Address, memory: Memory) -> Option<Self> {
        let mut facts = [None; Fact::ALL.len()];
        for (fact, source) in facts.iter_mut().zip(&description.facts) {
            let (number, width) = match *source {
                Some(Source::Member { offset_at, width }) => (memory.u64(bias + offset_at)?, width),
                Some(Source::Static { address, width }) => ((bias + address).0, width),
                Some(Source::Number(number)) => (number, 0),
                None => continue,
            };
            *fact = Some(Known { number, width });
        }
        Some(Self {
            facts,
            major: description.major,
            stub_list: description.stub_list.map(|it| bias + it),
        })
    }
}

/// A process's memory, read by the names of members.
#[derive(Clone, Copy)]
pub(super) struct Structures<'a> {
    pub layout: &'a Layout,
    pub memory: Memory<'a>,
}

impl Structures<'_> {
    #[inline]
    fn known(self, fact: Fact) -> Option<Known> {
        self.layout.facts[fact as usize]
    }

    #[inline]
    pub fn number(self, fact: Fact) -> Option<u64> {
        Some(self.known(fact)?.number)
    }

    /// A negative one is not extended.
    #[inline]
    pub fn get(self, owner: Address, member: Fact) -> Option<u64> {
        let Known { number, width } = self.known(member)?;
        let at = owner + number;
        match width {
            1 => self.memory.u8(at).map(u64::from),
            2 => self.memory.u16(at).map(u64::from),
            4 => self.memory.u32(at).map(u64::from),
            _ => self.memory.u64(at),
        }
    }

    /// A member of a structure whose first bytes have been read.
    #[inline]
    pub fn within(self, bytes: &[u8], member: Fact) -> Option<u64> {
        let Known { number, width } = self.known(member)?;
        let word = bytes.get(usize::try_from(number).ok()?..)?.first_chunk()?;
        let unused = 64_u32.checked_sub(8 * u32::from(width))?;
        Some(u64::from_le_bytes(*word) & u64::MAX.checked_shr(unused)?)
    }

    #[inline]
    pub fn pointer(self, owner: Address, member: Fact) -> Option<Address> {
        Address(self.get(owner, member)?).non_null()
    }

    /// A pointer in a static variable.
    pub fn global(self, variable: Fact) -> Option<Address> {
        self.pointer(Address(0), variable)
    }

    /// Where a member leads, be it a pointer or an offset from `base`: 23 turned many into offsets.
    pub fn part(self, owner: Address, member: Fact, base: Address) -> Option<Address> {
        let (value, is_pointer) = (self.get(owner, member)?, self.known(member)?.width == 8);
        Some(if is_pointer {
            Address(value)
        } else {
            base + value
        })
    }
}
