//! An nmethod's debugging information: which methods and bytecodes its instructions stand for.

use std::num::NonZeroU32;

use super::fact::Fact;
use super::layout::Structures;
use super::method::Method;
use super::stream::Stream;
use crate::Site;
use crate::memory::Address;

const MAX_INLINED: usize = 128;

/// Where a compiled method is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Position {
    /// The offset of the innermost scope's record.
    Scope(NonZeroU32),
    Entry,
    /// In the method itself, at no known line.
    Unknown,
}

/// The `PcDesc`s, in the order of their offsets. Each describes the code that ends at its offset.
pub(super) struct PcTable {
    first: Address,
    stride: u64,
    count: u64,
}

impl PcTable {
    pub fn read(vm: Structures, nmethod: Address) -> Option<Self> {
        let (base, next) = match vm.get(nmethod, Fact::NmethodImmutable) {
            Some(data) => (Address(data), Fact::NmethodScopes),
            None => (nmethod, Fact::NmethodDependencies),
        };
        let first = vm.part(nmethod, Fact::NmethodPcs, base)?;
        let stride = vm.number(Fact::SizeOfPcDesc)?;
        let count = (vm.part(nmethod, next, base)?.above(first)).checked_div(stride)?;
        Some(Self {
            first,
            stride,
            count,
        })
    }

    /// The wrapper of a native method has none.
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// The first position that is recorded at or after `offset`, and its own offset.
    pub fn search(&self, vm: Structures, offset: u64) -> Option<Option<(Position, u64)>> {
        let entry = |index: u64| self.first.element(index, self.stride);
        // The first entry is a sentinel, at -1.
        let (mut low, mut high, mut end) = (1, self.count, 0);
        while low < high {
            let middle = low.midpoint(high);
            let found = vm.get(entry(middle), Fact::PcOffset)?;
            if found < offset {
                low = middle + 1;
            } else {
                (high, end) = (middle, found);
            }
        }
        if low >= self.count {
            return Some(None);
        }
        let scope = NonZeroU32::new(vm.get(entry(low), Fact::PcScope)?.try_into().ok()?);
        Some(scope.map(|it| (Position::Scope(it), end)))
    }
}

impl Position {
    /// Tells the positions of one nmethod apart.
    pub fn number(self) -> u64 {
        match self {
            Self::Scope(offset) => offset.get().into(),
            Self::Entry => 0,
            Self::Unknown => u64::MAX,
        }
    }

    /// Innermost first.
    pub fn sites(self, vm: Structures, nmethod: Address) -> Option<Vec<Site>> {
        let mut sites = Vec::new();
        let Self::Scope(offset) = self else {
            let method = Method::read(vm, vm.pointer(nmethod, Fact::NmethodMethod)?)?;
            method.add_site(vm, (self == Self::Entry).then_some(0), &mut sites)?;
            return Some(sites);
        };
        let immutable = vm.get(nmethod, Fact::NmethodImmutable).map(Address);
        let records = vm.part(nmethod, Fact::NmethodScopes, immutable.unwrap_or(nmethod))?;
        let (metadata, mut offset) = (metadata(vm, nmethod)?, offset.get());
        for _ in 0..MAX_INLINED {
            let record: [u8; 15] = vm.memory.array(records + offset.into())?;
            let mut stream = Stream::new(&record, vm.layout.major);
            let (caller, index, bci) = (stream.unsigned()?, stream.unsigned()?, stream.unsigned()?);
            let method = (vm.memory).pointer(metadata.element(index.checked_sub(1)?, 8))?;
            // Bytecodes are counted from -1, which stands for the entry.
            Method::read(vm, method)?.add_site(vm, Some(bci.saturating_sub(1)), &mut sites)?;
            if caller == 0 {
                return Some(sites);
            }
            offset = caller;
        }
        None
    }
}

fn metadata(vm: Structures, nmethod: Address) -> Option<Address> {
    if let Some(mutable) = vm.pointer(nmethod, Fact::BlobMutable) {
        return Some(mutable + vm.get(nmethod, Fact::BlobRelocationSize)?);
    }
    // 23 and 24 count from the end of the code.
    let skipped = match vm.number(Fact::NmethodImmutable) {
        Some(_) => vm.get(nmethod, Fact::BlobData)?,
        None => 0,
    };
    vm.part(nmethod, Fact::NmethodMetadata, nmethod + skipped)
}
