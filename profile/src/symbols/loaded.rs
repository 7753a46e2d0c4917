//! Reads all that names the code of one file.

use std::sync::{Arc, OnceLock};

use super::debug_files::Search;
use super::dwarf::DebugInfo;
use super::elf::Elf;
use super::functions::{Functions, variables};
use super::image::Image;
use super::table::SymbolTable;
use crate::format::record::Segment;

#[derive(Default)]
pub(super) struct Loaded {
    pub build_id: Vec<u8>,
    /// `None` where offsets are addresses already.
    pub segments: Option<Vec<Segment>>,
    /// The file with the instructions.
    program: Option<Elf>,
    pub functions: Functions,
    /// Few modules have a variable that is waited on, so these are read at need.
    variables: OnceLock<SymbolTable>,
    with_symbols: Vec<Elf>,
    pub debug_info: Option<DebugInfo>,
    pub last_used: u64,
}

impl Loaded {
    pub fn program(program: Elf, search: &Search) -> Self {
        let debug = (!program.has_dwarf()).then(|| search.debug_file(&program));
        Self::from_files(program, debug.flatten(), search)
    }

    /// A program that is known only by its build id and, if they were recorded, its segments.
    pub fn build(build_id: &[u8], segments: Option<&[Segment]>, search: &Search) -> Option<Self> {
        let debug = search.by_build_id(build_id);
        let is_enough = segments.is_some() && debug.as_ref().is_some_and(Elf::has_dwarf);
        let program = (!is_enough).then(|| search.programs(build_id).next());
        let mut loaded = match program.flatten() {
            Some(program) => Self::program(program, search),
            None => Self::from_files(debug?, None, search),
        };
        loaded.segments = segments.map(<[_]>::to_vec).or(loaded.segments);
        Some(loaded)
    }

    /// The kernel's names come from its own table, so only its lines are read.
    pub fn kernel(build_id: &[u8], vmlinux: Option<Image>, search: &Search) -> Option<Self> {
        let given = vmlinux.and_then(Elf::parse).filter(Elf::has_dwarf);
        let elf = given.or_else(|| search.by_build_id(build_id))?;
        Some(Self {
            debug_info: DebugInfo::read(&elf, search),
            ..Self::default()
        })
    }

    fn from_files(elf: Elf, debug: Option<Elf>, search: &Search) -> Self {
        let with_dwarf = debug.iter().chain([&elf]).find(|it| it.has_dwarf());
        Self {
            build_id: elf.build_id.clone(),
            segments: Some(elf.segments.clone()),
            functions: Functions::read(&elf, debug.as_ref()),
            debug_info: with_dwarf.and_then(|it| DebugInfo::read(it, search)),
            variables: OnceLock::new(),
            with_symbols: debug.into_iter().chain([elf.clone()]).collect(),
            // Views decode instructions as 64-bit ones.
            program: Some(elf).filter(|it| it.is_64_bit && !it.is_debug_file),
            last_used: 0,
        }
    }

    pub fn code(&self, address: u64, length: u64) -> Option<Arc<[u8]>> {
        self.program.as_ref()?.loaded_bytes(address, length)
    }

    pub fn variables(&self) -> &SymbolTable {
        self.variables.get_or_init(|| variables(&self.with_symbols))
    }

    pub fn memory(&self) -> usize {
        size_of::<Self>()
            + self.functions.memory()
            + self.variables.get().map_or(0, SymbolTable::memory)
            + self.debug_info.as_ref().map_or(0, DebugInfo::memory)
    }
}
