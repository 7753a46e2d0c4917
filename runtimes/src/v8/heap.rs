//! Reads objects in V8's heap, where a collector may be moving them.

use super::Description;
use super::recent::Recent;
use crate::memory::{Address, Memory};

/// No object is read further than this in one go.
const MAX_FIELDS: usize = 112;
const MAX_TABLE: usize = 1 << 20;
const INSTANCE_TYPE_IN_MAP: u64 = 12;
/// In every kind of array.
pub(super) const LENGTH: u8 = 8;
pub(super) const ELEMENTS: u8 = 16;

/// A small integer, or a pointer to an object.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Tagged(pub u64);

impl Tagged {
    #[inline]
    pub fn integer(self) -> Option<i32> {
        let value = i32::try_from(self.0.cast_signed() >> 32).ok();
        value.filter(|_| self.0.trailing_zeros() >= 32)
    }

    #[inline]
    pub fn natural(self) -> Option<u32> {
        self.integer()?.try_into().ok()
    }

    /// Where its object is, whether the pointer is strong or weak.
    #[inline]
    pub fn address(self) -> Option<Address> {
        (self.0 & 5 == 1 && self.0 >> 47 == 0).then_some(Address(self.0 & !3))
    }
}

/// The start of an object.
pub(super) struct Object {
    /// Where it has been moved to, if it has.
    pub at: Address,
    pub instance_type: u16,
    bytes: [u8; MAX_FIELDS],
}

impl Object {
    #[inline]
    fn bytes<const N: usize>(&self, offset: u8) -> Option<[u8; N]> {
        self.bytes.get(offset.into()..)?.first_chunk().copied()
    }

    #[inline]
    pub fn field(&self, offset: u8) -> Option<Tagged> {
        self.bytes(offset).map(u64::from_le_bytes).map(Tagged)
    }

    #[inline]
    pub fn u32(&self, offset: u8) -> Option<u32> {
        self.bytes(offset).map(u32::from_le_bytes)
    }

    /// Of an array.
    #[inline]
    pub fn element(&self, index: u8) -> Option<Tagged> {
        self.field(index.checked_mul(8)?.checked_add(ELEMENTS)?)
    }

    /// Of an array.
    #[inline]
    pub fn length(&self) -> Option<u32> {
        self.field(LENGTH)?.natural()
    }
}

/// By the address of a map. Those of the types that matter here are read-only, and never move.
pub(super) type InstanceTypes = Recent<u16, 128>;

#[derive(Clone, Copy)]
pub(super) struct Heap<'a> {
    pub memory: Memory<'a>,
    pub layout: &'a Description,
    pub instance_types: &'a InstanceTypes,
}

impl Heap<'_> {
    /// As far as the word that holds `last_field`.
    #[inline]
    pub fn object(self, pointer: Tagged, last_field: u8) -> Option<Object> {
        let (mut at, mut bytes) = (pointer.address()?, [0; MAX_FIELDS]);
        let fields = bytes.get_mut(..usize::from(last_field | 7) + 1)?;
        let mut read = |at| {
            self.memory.read(at, fields)?;
            Some(Tagged(u64::from_le_bytes(*fields.first_chunk()?)))
        };
        let mut map = read(at)?;
        if map.0 & 7 == 0 {
            // The collector has left the new address, with no tag, in place of the map.
            at = Address(map.0);
            map = read(at)?;
        }
        let read_type = || self.memory.u16(map.address()? + INSTANCE_TYPE_IN_MAP);
        let instance_type = self.instance_types.get_or_find(map.0, read_type)?;
        Some(Object {
            at,
            instance_type,
            bytes,
        })
    }

    #[inline]
    pub fn typed(self, pointer: Tagged, instance_type: u16, last_field: u8) -> Option<Object> {
        (self.object(pointer, last_field)).filter(|it| it.instance_type == instance_type)
    }

    /// Without a look at the object's map. An old copy keeps its fields while anything points to it.
    #[inline]
    pub fn field(self, pointer: Tagged, offset: u8) -> Option<Tagged> {
        self.word(pointer.address()? + offset.into())
    }

    #[inline]
    pub fn word(self, at: Address) -> Option<Tagged> {
        self.memory.u64(at).map(Tagged)
    }

    /// Whether both lead to one object. During a collection, only one of them may have been updated.
    #[inline]
    pub fn is_same(self, one: Tagged, other: Tagged) -> bool {
        let place = |pointer| Some(self.object(pointer, 0)?.at);
        one == other || place(one).is_some_and(|at| place(other) == Some(at))
    }

    pub fn is_byte_array(self, object: &Object) -> bool {
        (self.layout.types.byte_arrays).contains(&object.instance_type)
    }

    /// All of a byte array. It allocates.
    pub fn table(self, pointer: Tagged) -> Option<Vec<u8>> {
        let array = (self.object(pointer, LENGTH)).filter(|it| self.is_byte_array(it))?;
        (self.memory).bytes(
            array.at + ELEMENTS.into(),
            array.length()?.into(),
            MAX_TABLE,
        )
    }
}
