//! Names a `Method`, and finds the lines of its bytecodes.

use super::fact::Fact;
use super::layout::Structures;
use super::stream::Stream;
use crate::fingerprint::Fingerprint;
use crate::memory::Address;
use crate::{Language, Site};

/// `ConstMethodFlags::_misc_is_hidden`, which 21 introduced and does not publish.
const IS_HIDDEN: u64 = 1 << 12;
const MAX_TABLES: u64 = 1 << 17;
/// In a `Symbol`'s first word, beside a random hash, the length and two characters.
const REFERENCE_COUNT: u64 = 0xffff;
/// HotSpot adds this and an address to the name of a hidden class.
const HIDDEN_SUFFIX: &str = "+0x";

#[derive(Clone, Copy)]
pub(super) struct Method {
    pub address: Address,
    constant: Address,
    pool: Address,
    code: Address,
    code_size: u64,
    /// `Symbol`s.
    name: Address,
    class_name: Address,
}

impl Method {
    #[inline]
    pub fn read(vm: Structures, address: Address) -> Option<Self> {
        let constant = vm.pointer(address, Fact::MethodConst)?;
        let header: [u8; 48] = vm.memory.array(constant)?;
        let pool = Address(vm.within(&header, Fact::ConstPool)?);
        Some(Self {
            address,
            constant,
            pool,
            code: constant + vm.number(Fact::SizeOfConstMethod)?,
            code_size: vm.within(&header, Fact::ConstCodeSize)?,
            name: symbol_in(vm, pool, vm.within(&header, Fact::ConstName)?)?,
            class_name: vm.pointer(vm.pointer(pool, Fact::PoolHolder)?, Fact::ClassName)?,
        })
    }

    /// Within one process. A method has no serial number, but each new symbol draws a hash.
    #[inline]
    pub fn fingerprint(&self, vm: Structures) -> Option<Fingerprint> {
        let hash = |symbol| Some(vm.memory.u64(symbol)? & !REFERENCE_COUNT);
        let places = (Fingerprint::of(self.address.0).and(self.code_size))
            .and(self.name.0)
            .and(self.class_name.0);
        Some(places.and(hash(self.name)?).and(hash(self.class_name)?))
    }

    #[inline]
    pub fn is_native(&self) -> bool {
        self.code_size == 0
    }

    /// The index of the bytecode at `pointer`, if that is one of this method's.
    #[inline]
    pub fn index_of(&self, pointer: Address) -> Option<u32> {
        let index = Some(pointer.above(self.code)).filter(|&it| it < self.code_size)?;
        index.try_into().ok()
    }

    /// Adds its site, unless it is plumbing.
    pub fn add_site(&self, vm: Structures, bci: Option<u32>, sites: &mut Vec<Site>) -> Option<()> {
        let class = text(vm, self.class_name)?;
        let flags = vm.get(self.constant, Fact::ConstFlags)?;
        let (class, is_plumbing) = match class.rsplit_once(HIDDEN_SUFFIX) {
            // Every method of a hidden class is flagged, but some are the program's own.
            Some((class, _)) => (class, is_generated_for_a_call(class)),
            None => (&*class, self.is_hidden(vm, flags)?),
        };
        if is_plumbing {
            return Some(());
        }
        let package = class.rfind('/').map_or("", |slash| &class[..=slash]);
        let file = match vm.get(self.pool, Fact::PoolSourceFile)? {
            0 => String::new(),
            index => package.to_owned() + &text(vm, symbol_in(vm, self.pool, index)?)?,
        };
        let line = match bci {
            Some(bci) if flags & vm.number(Fact::HasLines)? != 0 => {
                Stream::new(&self.tables(vm)?, vm.layout.major).line_of(bci)
            }
            _ => None,
        };
        sites.push(Site {
            language: Language::Java,
            function: class.replace('/', ".") + "." + &text(vm, self.name)?,
            file,
            line,
        });
        Some(())
    }

    /// Whether Java's own stack traces leave it out.
    fn is_hidden(&self, vm: Structures, constant_flags: u64) -> Option<bool> {
        Some(match vm.number(Fact::IsHidden) {
            Some(flag) => vm.get(self.address, Fact::MethodFlags)? & flag != 0,
            None => constant_flags & IS_HIDDEN != 0,
        })
    }

    /// What follows the bytecodes. The line table is first.
    fn tables(&self, vm: Structures) -> Option<Vec<u8>> {
        let start = self.code + self.code_size;
        let end = (self.constant).element(vm.get(self.constant, Fact::ConstSize)?, 8);
        (vm.memory).bytes(start, end.above(start).min(MAX_TABLES), usize::MAX)
    }
}

fn is_generated_for_a_call(class: &str) -> bool {
    class.starts_with("java/lang/invoke/")
        || ["$$Lambda", "$$InjectedInvoker"]
            .iter()
            .any(|it| class.contains(it))
}

#[inline]
fn symbol_in(vm: Structures, pool: Address, index: u64) -> Option<Address> {
    let entries = pool + vm.number(Fact::SizeOfPool)?;
    vm.memory.pointer(entries.element(index, 8))
}

fn text(vm: Structures, symbol: Address) -> Option<String> {
    let length = vm.get(symbol, Fact::SymbolLength).filter(|&it| it > 0)?;
    let body = symbol + vm.number(Fact::SymbolBody)?;
    let bytes = vm.memory.bytes(body, length, u16::MAX.into())?;
    String::from_utf8(bytes).map_or_else(|it| from_modified_utf8(it.as_bytes()), Some)
}

/// The JVM encodes each half of a surrogate pair by itself.
fn from_modified_utf8(mut bytes: &[u8]) -> Option<String> {
    let mut units = Vec::new();
    while let Some((&first, rest)) = bytes.split_first() {
        let (bits, following) = match first {
            0x01..=0x7f => (first, 0),
            0xc0..=0xdf => (first & 0x1f, 1),
            0xe0..=0xef => (first & 0x0f, 2),
            _ => return None,
        };
        let own;
        (own, bytes) = rest.split_at_checked(following)?;
        let append = |unit: u16, byte: &u8| unit << 6 | u16::from(byte & 0x3f);
        units.push(own.iter().fold(bits.into(), append));
    }
    String::from_utf16(&units).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_surrogate_pair_is_one_character() {
        let name = from_modified_utf8(b"a\xc3\xa9\xed\xa0\xb5\xed\xb1\xa5");
        assert_eq!(name.as_deref(), Some("a\u{e9}\u{1d465}"));
        assert_eq!(from_modified_utf8(b"a\xed\xa0"), None);
    }
}
