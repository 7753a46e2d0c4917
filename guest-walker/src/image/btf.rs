//! Reads structure layouts and enumerators from the kernel's BTF.

use rustc_hash::FxHashMap;

use crate::flat::{u32_at, until_nul};
use crate::memory::index;

/// The magic 0xeb9f and version 1.
pub(super) const SIGNATURE: [u8; 3] = [0x9f, 0xeb, 1];

pub(super) const INT: u32 = 1;
pub(super) const PTR: u32 = 2;
pub(super) const ARRAY: u32 = 3;
pub(super) const STRUCT: u32 = 4;
const UNION: u32 = 5;
pub(super) const ENUM: u32 = 6;
const FWD: u32 = 7;
const TYPEDEF: u32 = 8;
const VOLATILE: u32 = 9;
const CONST: u32 = 10;
const RESTRICT: u32 = 11;
pub(super) const FUNC: u32 = 12;
pub(super) const FUNC_PROTO: u32 = 13;
const VAR: u32 = 14;
const DATASEC: u32 = 15;
const FLOAT: u32 = 16;
const DECL_TAG: u32 = 17;
const TYPE_TAG: u32 = 18;
const ENUM64: u32 = 19;

/// Types and members that one search may visit, since damaged types can refer to themselves.
const SEARCH_BUDGET: u32 = 4096;
const MAX_NESTING: u32 = 16;
const MAX_NAME: usize = 128;

/// A value, or the name of the member whose absence prevents it.
pub(super) type Found<T> = Result<T, &'static str>;

struct Type<'a> {
    kind: u32,
    /// Member offsets carry a bit field's width in their top byte.
    has_bit_fields: bool,
    size_or_type: u32,
    trailer: &'a [u8],
}

/// A member of a structure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Member {
    pub bit_offset: u32,
    type_id: u32,
}

#[derive(Default)]
pub(super) struct Btf<'a> {
    /// Type ids count from 1.
    types: Vec<Type<'a>>,
    /// A module's strings continue the kernel's.
    strings: Vec<&'a [u8]>,
    structures: FxHashMap<&'a [u8], u32>,
    /// The type of each.
    functions: FxHashMap<&'a [u8], u32>,
}

/// The byte offsets of members such as `kvm_vcpu.arch.apic`, from a kernel's and a module's BTF.
pub fn module_member_offsets<const N: usize>(
    kernel: &[u8],
    module: &[u8],
    paths: [&str; N],
) -> [Option<u32>; N] {
    let btf = Btf::parse(kernel).and_then(|btf| btf.extended(module));
    paths.map(|path| Some(btf.as_ref()?.member(path)?.bit_offset / 8))
}

impl<'a> Btf<'a> {
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        Self::default().extended(bytes)
    }

    /// Adds types that may refer to those so far, as a module's do to the kernel's.
    fn extended(mut self, bytes: &'a [u8]) -> Option<Self> {
        let field = |at| u32_at(bytes, at).map(index);
        let body = bytes
            .get(field(4)?..)
            .filter(|_| bytes.starts_with(&SIGNATURE))?;
        let mut rest = body.get(field(8)?..)?.get(..field(12)?)?;
        self.strings
            .push(body.get(field(16)?..)?.get(..field(20)?)?);
        while !rest.is_empty() {
            let head = rest.split_off(..12)?;
            let info = u32_at(head, 4)?;
            let (kind, count) = (info >> 24 & 0x1f, index(info & 0xff_ffff));
            let trailer = rest.split_off(
                ..match kind {
                    PTR | FWD | TYPEDEF | VOLATILE | CONST | RESTRICT | FUNC | FLOAT | TYPE_TAG => {
                        0
                    }
                    INT | VAR | DECL_TAG => 4,
                    ARRAY => 12,
                    ENUM | FUNC_PROTO => 8 * count,
                    STRUCT | UNION | DATASEC | ENUM64 => 12 * count,
                    _ => return None,
                },
            )?;
            let size_or_type = u32_at(head, 8)?;
            self.types.push(Type {
                kind,
                has_bit_fields: info >> 31 == 1,
                size_or_type,
                trailer,
            });
            if matches!(kind, STRUCT | UNION) {
                let name = self.string(u32_at(head, 0)?)?;
                self.structures
                    .entry(name)
                    .or_insert(u32::try_from(self.types.len()).ok()?);
            } else if kind == FUNC {
                (self.functions).insert(self.string(u32_at(head, 0)?)?, size_or_type);
            }
        }
        Some(self)
    }

    pub fn structure_size(&self, name: &str) -> Option<u32> {
        self.size(*self.structures.get(name.as_bytes())?, MAX_NESTING)
    }

    /// Where a structure's padding starts.
    pub fn end_of_members(&self, name: &str) -> Option<u32> {
        let ty = self.resolve(*self.structures.get(name.as_bytes())?)?;
        let last = ty
            .trailer
            .last_chunk::<12>()
            .filter(|_| !ty.has_bit_fields)?;
        (u32_at(last, 8)? / 8).checked_add(self.size(u32_at(last, 4)?, MAX_NESTING)?)
    }

    /// Whether a function takes or returns something. Those in assembly are listed as if they did not.
    pub fn has_signature(&self, function: &str) -> bool {
        (self
            .functions
            .get(function.as_bytes())
            .and_then(|&it| self.resolve(it)))
        .is_some_and(|it| it.size_or_type != 0 || !it.trailer.is_empty())
    }

    /// Follows a path such as `task_struct.thread.sp`, looking inside anonymous members too.
    pub fn member(&self, path: &str) -> Option<Member> {
        let mut names = path.split('.');
        let type_id = *self.structures.get(names.next()?.as_bytes())?;
        let mut budget = SEARCH_BUDGET;
        names.try_fold(
            Member {
                bit_offset: 0,
                type_id,
            },
            |outer, name| self.find(outer, name.as_bytes(), MAX_NESTING, &mut budget),
        )
    }

    pub fn offset(&self, path: &'static str) -> Found<u32> {
        self.member(path)
            .map(|member| member.bit_offset / 8)
            .ok_or(path)
    }

    pub fn size_of(&self, structure: &'static str) -> Found<u32> {
        self.structure_size(structure)
            .filter(|&size| size > 0)
            .ok_or(structure)
    }

    pub fn member_size(&self, path: &str) -> Option<u32> {
        self.size(self.member(path)?.type_id, MAX_NESTING)
    }

    pub fn enumerator(&self, name: &str) -> Option<u32> {
        (self.types.iter().filter(|ty| ty.kind == ENUM))
            .flat_map(|ty| ty.trailer.chunks_exact(8))
            .find(|entry| u32_at(entry, 0).and_then(|at| self.string(at)) == Some(name.as_bytes()))
            .and_then(|entry| u32_at(entry, 4))
    }

    fn find(&self, outer: Member, name: &[u8], nesting: u32, budget: &mut u32) -> Option<Member> {
        let ty = self
            .resolve(outer.type_id)
            .filter(|ty| matches!(ty.kind, STRUCT | UNION))?;
        ty.trailer.chunks_exact(12).find_map(|entry| {
            *budget = budget.checked_sub(1)?;
            let mask = if ty.has_bit_fields {
                0xff_ffff
            } else {
                u32::MAX
            };
            let bit_offset = outer.bit_offset.checked_add(u32_at(entry, 8)? & mask)?;
            let member = Member {
                bit_offset,
                type_id: u32_at(entry, 4)?,
            };
            match self.string(u32_at(entry, 0)?)? {
                [] => self.find(member, name, nesting.checked_sub(1)?, budget),
                found => (found == name).then_some(member),
            }
        })
    }

    fn size(&self, type_id: u32, nesting: u32) -> Option<u32> {
        let ty = self.resolve(type_id)?;
        match ty.kind {
            PTR => Some(8),
            ARRAY => {
                let element = self.size(u32_at(ty.trailer, 0)?, nesting.checked_sub(1)?)?;
                element.checked_mul(u32_at(ty.trailer, 8)?)
            }
            INT | STRUCT | UNION | ENUM | ENUM64 | FLOAT => Some(ty.size_or_type),
            _ => None,
        }
    }

    /// The type beneath any typedefs and qualifiers.
    fn resolve(&self, mut type_id: u32) -> Option<&Type<'a>> {
        for _ in 0..MAX_NESTING {
            let ty = self.types.get(index(type_id.checked_sub(1)?))?;
            if !matches!(ty.kind, TYPEDEF | VOLATILE | CONST | RESTRICT | TYPE_TAG) {
                return Some(ty);
            }
            type_id = ty.size_or_type;
        }
        None
    }

    fn string(&self, offset: u32) -> Option<&'a [u8]> {
        let mut offset = index(offset);
        let rest = self.strings.iter().find_map(|strings| {
            let rest = strings.get(offset..).filter(|rest| !rest.is_empty());
            offset = offset.saturating_sub(strings.len());
            rest
        })?;
        Some(until_nul(&rest[..rest.len().min(MAX_NAME)]))
    }
}
