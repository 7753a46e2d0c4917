//! Finds, in the file `libjvm.so`, the entries of the tables in which HotSpot describes its own structures.

use object::elf::R_X86_64_RELATIVE;
use object::{Object, RelocationFlags};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::fact::Fact;
use crate::elf::Elf;
use crate::reader::Recognised;

pub(crate) const SIGN: &str = "gHotSpotVMStructs";
const OLDEST: u64 = 17;
const MAX_ENTRIES: u64 = 8192;
/// The head of the list that names each of the `StubRoutines`. A stripped file does not have it.
const STUB_LIST: &str = "_ZN12StubCodeDesc5_listE";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Description {
    pub(super) major: u64,
    /// In the order of [`Fact::ALL`].
    pub(super) facts: Vec<Option<Source>>,
    pub(super) stub_list: Option<u64>,
}

/// Addresses are link addresses, and widths are in bytes.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) enum Source {
    /// The file has no offsets: the library stores each in its entry as it is loaded.
    Member {
        offset_at: u64,
        width: u8,
    },
    Static {
        address: u64,
        width: u8,
    },
    Number(u64),
}

pub(crate) fn recognise(elf: &Elf) -> Recognised<Description> {
    let file = Relocated::new(elf);
    let published = file.published();
    let [major, minor, update] = ["major", "minor", "security"].map(|part| {
        match published.get(&format!("Abstract_VM_Version::_vm_{part}_version"))? {
            // A zero takes no room in the file.
            &Source::Static { address, .. } => Some(file.word(address).unwrap_or(0) & 0xffff_ffff),
            _ => None,
        }
    });
    let name = match (major, minor, update) {
        (Some(major @ 1..), Some(minor), Some(update)) => {
            format!("HotSpot {major}.{minor}.{update}")
        }
        _ => "HotSpot".into(),
    };
    let find = |fact: &Fact| {
        fact.names()
            .iter()
            .find_map(|&it| published.get(it).copied())
    };
    let description = Description {
        major: major.unwrap_or(0),
        facts: Fact::ALL.iter().map(find).collect(),
        stub_list: elf.symbol(STUB_LIST).map(|it| it.address),
    };
    let is_readable = description.major >= OLDEST && Fact::suffice(|it| find(&it).is_some());
    let description = is_readable.then_some(description);
    Recognised { name, description }
}

/// The file as if it were loaded at address 0.
struct Relocated<'a> {
    elf: &'a Elf<'a>,
    pointers: FxHashMap<u64, u64>,
}

impl<'a> Relocated<'a> {
    fn new(elf: &'a Elf<'a>) -> Self {
        let r_type = R_X86_64_RELATIVE;
        let pointers = (elf.file.dynamic_relocations().into_iter().flatten())
            .filter(|(_, it)| it.flags() == RelocationFlags::Elf { r_type })
            .filter(|(_, it)| !it.has_implicit_addend())
            .map(|(at, it)| (at, it.addend().cast_unsigned()))
            .collect();
        Self { elf, pointers }
    }

    fn word(&self, at: u64) -> Option<u64> {
        let stored = || Some(u64::from_le_bytes(*self.elf.bytes(at)?.first_chunk()?));
        self.pointers.get(&at).copied().or_else(stored)
    }

    fn string(&self, pointer_at: u64) -> Option<&'a str> {
        const MAX_NAME: usize = 256;
        let bytes = self
            .elf
            .bytes(self.word(pointer_at).filter(|&it| it != 0)?)?;
        let length = bytes.iter().take(MAX_NAME).position(|&it| it == 0)?;
        str::from_utf8(&bytes[..length]).ok()
    }

    /// Each entry's first member, which is a name, and the addresses of its `N` words.
    fn entries<const N: usize>(&self, table: &str) -> impl Iterator<Item = (&'a str, [u64; N])> {
        let first = self.elf.symbol(table).and_then(|it| self.word(it.address));
        (0..MAX_ENTRIES).map_while(move |index| {
            let entry = first?.wrapping_add(index * 8 * N as u64);
            let words = std::array::from_fn(|word| entry.wrapping_add(8 * word as u64));
            Some((self.string(entry)?, words))
        })
    }

    /// Members and constants by their qualified names, and the sizes of types by theirs.
    fn published(&self) -> FxHashMap<String, Source> {
        let members = self.entries(SIGN).filter_map(|(owner, words)| {
            let [_, name, kind, is_static, offset_at, address] = words;
            let width = width(self.string(kind).unwrap_or_default());
            let source = if self.word(is_static)? & 1 == 0 {
                Source::Member { offset_at, width }
            } else {
                let address = self.word(address)?;
                Source::Static { address, width }
            };
            Some((format!("{owner}::{}", self.string(name)?), source))
        });
        let number = |name: &str, at| Some((name.into(), Source::Number(self.word(at)?)));
        let sizes = (self.entries::<5>("gHotSpotVMTypes"))
            .filter_map(|(name, [.., size])| number(name, size));
        let constants = (self.entries("gHotSpotVMIntConstants"))
            .filter_map(|(name, [_, value])| number(name, value));
        members.chain(sizes).chain(constants).collect()
    }
}

fn width(c_type: &str) -> u8 {
    match c_type.trim_start_matches("const ") {
        "bool" | "u1" => 1,
        "u2" | "int16_t" | "uint16_t" => 2,
        "int" | "u4" | "uint" | "uint32_t" | "Bytecodes::Code" => 4,
        _ => 8,
    }
}
