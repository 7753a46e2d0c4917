//! Reads Ruby's objects: strings, arrays, symbols and classes.

use super::layout::{Classes, Layout, shape, table};
use crate::fingerprint::Fingerprint;
use crate::memory::{Address, Memory};
use crate::site::MAX_TEXT;

/// `ruby_value_type`, in the lowest bits of an object's flags.
const TYPE_MASK: u64 = 0x1f;
const CLASS: u64 = 0x02;
const MODULE: u64 = 0x03;
const STRING: u64 = 0x05;
const ARRAY: u64 = 0x07;
const INTERNAL: u64 = 0x1a;
const MOVED: u64 = 0x1e;

/// No object is smaller.
const SLOT: usize = 40;
const SHORT_TEXT: usize = 96;
/// It says that an array holds its own contents, and that a string does not.
const EMBEDDING_FLAG: u64 = 1 << 13;

/// An operator's ID is its serial number. Any other is far higher, and has 4 bits of flags below that number.
const MAX_OPERATOR: u64 = 0xff;
const IDS_IN_A_BLOCK: u64 = 512;
const MAX_CLASS_VARIABLES: u64 = 1024;

/// A copy of the start of a structure.
#[derive(Clone, Copy)]
pub(super) struct Fields<const N: usize>(pub [u8; N]);

impl<const N: usize> Fields<N> {
    #[inline]
    fn at<const SIZE: usize>(&self, offset: usize) -> [u8; SIZE] {
        let bytes = self.0.get(offset..).and_then(<[u8]>::first_chunk);
        bytes.copied().unwrap_or([0; SIZE])
    }

    #[inline]
    pub fn u32(&self, offset: usize) -> u32 {
        u32::from_le_bytes(self.at(offset))
    }

    #[inline]
    pub fn u64(&self, offset: usize) -> u64 {
        u64::from_le_bytes(self.at(offset))
    }

    #[inline]
    pub fn address(&self, offset: usize) -> Address {
        Address(self.u64(offset))
    }
}

pub(super) struct Object {
    at: Address,
    pub fields: Fields<SLOT>,
}

impl Object {
    #[inline]
    fn flags(&self) -> u64 {
        self.fields.u64(0)
    }

    #[inline]
    fn is(&self, kind: u64) -> bool {
        self.flags() & TYPE_MASK == kind
    }

    fn is_module(&self) -> bool {
        self.is(CLASS) || self.is(MODULE)
    }

    pub fn is_array(&self) -> bool {
        self.is(ARRAY)
    }

    /// Its `imemo_type`, if it is one of the VM's own.
    #[inline]
    pub fn internal_kind(&self) -> Option<u64> {
        self.is(INTERNAL).then(|| self.flags() >> 12 & 0xf)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Heap<'a> {
    pub memory: Memory<'a>,
    pub layout: &'static Layout,
    /// Of `ruby_global_symbols.ids`.
    pub symbol_names: Address,
    /// Of `ruby_current_vm_ptr`.
    pub vm: Option<Address>,
}

/// `false`, `nil`, numbers and the like are not.
#[inline]
pub(super) fn is_object(value: Address) -> bool {
    value.0.is_multiple_of(8) && value.0 > 8
}

impl Heap<'_> {
    #[inline]
    pub fn fields<const N: usize>(&self, at: Address) -> Option<Fields<N>> {
        self.memory.array(at).map(Fields)
    }

    /// Until a compaction has updated every reference, an old slot says where its object has gone.
    #[inline]
    pub fn object(&self, at: Address) -> Option<Object> {
        let read = |at| self.fields(at).map(|fields| Object { at, fields });
        let object = read(at)?;
        if object.is(MOVED) {
            return read(object.fields.address(16));
        }
        Some(object)
    }

    pub fn element(&self, array: &Object, index: u64) -> Option<Address> {
        let (start, length) = if array.flags() & EMBEDDING_FLAG == 0 {
            (array.fields.address(32), array.fields.u64(16))
        } else {
            let mask = if self.layout.has_fixed_slots { 3 } else { 0x7f };
            (array.at + 16, array.flags() >> 15 & mask)
        };
        (array.is_array() && index < length).then_some(())?;
        self.memory.address(start.element(index, 8))
    }

    /// Shows `look` the start of a string.
    fn with_bytes<T>(&self, string: &Object, look: impl FnOnce(&[u8]) -> T) -> Option<T> {
        string.is(STRING).then_some(())?;
        let (start, length) = if string.flags() & EMBEDDING_FLAG != 0 {
            (string.fields.address(24), string.fields.u64(16))
        } else if self.layout.has_fixed_slots {
            (string.at + 16, string.flags() >> 14 & 0x1f)
        } else {
            (string.at + 24, string.fields.u64(16))
        };
        let length = usize::try_from(length).ok()?.min(MAX_TEXT);
        let within = usize::try_from(start.above(string.at)).ok()?;
        if let Some(bytes) = (string.fields.0.get(within..)).and_then(|it| it.get(..length)) {
            return Some(look(bytes));
        }
        // Most are short, and a buffer for the longest takes long to clear.
        let bytes = match length {
            ..=SHORT_TEXT => &mut [0; SHORT_TEXT][..length],
            _ => &mut [0; MAX_TEXT][..length],
        };
        self.memory.read(start, bytes)?;
        Some(look(bytes))
    }

    pub fn text(&self, string: &Object) -> Option<String> {
        self.with_bytes(string, |bytes| String::from_utf8_lossy(bytes).into_owned())
    }

    pub fn add_text(&self, to: Fingerprint, string: &Object) -> Option<Fingerprint> {
        self.with_bytes(string, |bytes| to.and_bytes(bytes))
    }

    /// The table is an array of blocks, which have a string and a symbol for each ID.
    pub fn name_of(&self, id: u64) -> Option<String> {
        let serial = if id > MAX_OPERATOR { id >> 4 } else { id };
        let blocks = self.object(self.memory.pointer(self.symbol_names)?)?;
        let block = self.object(self.element(&blocks, serial / IDS_IN_A_BLOCK)?)?;
        self.text(&self.object(self.element(&block, serial % IDS_IN_A_BLOCK * 2)?)?)
    }

    /// What goes before the name of one of `owner`'s methods: `Work#`, `Work.`, or nothing if it has no name.
    pub fn qualifier(&self, owner: Address) -> Option<String> {
        let mut module = self.object(owner).filter(Object::is_module)?;
        let mut separator = '#';
        if module.is(CLASS) && module.flags() & self.layout.singleton_flag != 0 {
            (module, separator) = (self.object(self.attached_object(&module)?)?, '.');
        }
        if !module.is_module() {
            return Some(String::new());
        }
        Some(match self.path(&module)? {
            path if is_object(path) => format!("{}{separator}", self.text(&self.object(path)?)?),
            _ => String::new(),
        })
    }

    fn attached_object(&self, singleton: &Object) -> Option<Address> {
        match self.layout.classes {
            Classes::Fields { attached, .. } => self.memory.address(singleton.at + attached),
            Classes::Table => self.in_table(singleton, "__attached__"),
            Classes::Shape => self.in_shape(singleton, "__attached__"),
        }
    }

    /// Null for a module with no permanent name.
    fn path(&self, module: &Object) -> Option<Address> {
        match self.layout.classes {
            Classes::Fields {
                path, is_permanent, ..
            } => match self.memory.u8(module.at + is_permanent)? & 1 {
                0 => Some(Address(0)),
                _ => self.memory.address(module.at + path),
            },
            Classes::Table => self.in_table(module, "__classpath__"),
            Classes::Shape => self.in_shape(module, "__classpath__"),
        }
    }

    /// Some IDs have no name.
    fn is_named(&self, id: u64, name: &str) -> bool {
        id != 0 && self.name_of(id).is_some_and(|it| it == name)
    }

    /// An instance variable in 3.1, or null. Its table is `RClass.ptr->iv_tbl`.
    fn in_table(&self, module: &Object, name: &str) -> Option<Address> {
        let Some(variables) = (self.memory.address(module.fields.address(24) + 8)?).non_null()
        else {
            return Some(Address(0));
        };
        let entries = self.memory.address(variables + table::ENTRIES)?;
        let bound = self.memory.u64(variables + table::BOUND)?;
        for index in 0..bound.min(MAX_CLASS_VARIABLES) {
            // A hash, which is all ones once the entry is deleted, a key and a value.
            let entry = self.fields::<24>(entries.element(index, 24))?;
            if entry.u64(0) != u64::MAX && self.is_named(entry.u64(8), name) {
                return Some(entry.address(16));
            }
        }
        (bound <= MAX_CLASS_VARIABLES).then_some(Address(0))
    }

    /// An instance variable in 3.2, or null. The values are at `iv_ptr`, which follows the `RClass`.
    fn in_shape(&self, module: &Object, name: &str) -> Option<Address> {
        let shapes = (self.memory).pointer(self.memory.pointer(self.vm?)? + shape::LIST)?;
        let mut id = module.fields.u32(4);
        for _ in 0..MAX_CLASS_VARIABLES {
            if id == u32::MAX {
                return Some(Address(0));
            }
            let shape = self.fields::<{ shape::SIZE }>(shapes.element(id, shape::SIZE as u64))?;
            if self.is_named(shape.u64(shape::NAME), name) {
                let index = shape.u32(shape::NEXT_INDEX).checked_sub(1)?;
                return (self.memory).address(module.fields.address(32).element(index, 8));
            }
            id = shape.u32(shape::PARENT);
        }
        None
    }
}
