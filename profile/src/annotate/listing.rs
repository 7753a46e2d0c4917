//! The machine code that a recording keeps, as lines of assembly.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use iced_x86::{Decoder, DecoderOptions, Formatter, Instruction, IntelFormatter, OpKind};

use crate::format::record::{Line, TextId};
use crate::read::{Code, Kind, Location, Recording, Sample, file_name};

/// One copy of a function, by its module's path and build id, its start and, if it was generated, its name.
pub(crate) type Identity<'a> = (&'a str, &'a [u8], u64, Option<TextId>);

fn identity(recording: &Recording, module: u32, start: u64, name: Option<TextId>) -> Identity<'_> {
    let module = &recording.modules[module as usize];
    (recording.text(module.name), &module.build_id, start, name)
}

pub(crate) fn function_of<'a>(recording: &'a Recording, location: &Location) -> Identity<'a> {
    let function = recording.functions[location.function as usize];
    let symbol = recording.symbol(recording.calls[location.calls.start as usize].symbol);
    let name = function.name.filter(|_| symbol.kind == Kind::Generated);
    identity(recording, function.module, function.start, name)
}

/// `MODULE+0xSTART`, by which `annotate` knows one copy from another.
pub(crate) fn place((module, _, start, _): Identity<'_>) -> String {
    format!("{}+{start:#x}", file_name(module))
}

pub(super) fn leaf<'a>(recording: &'a Recording, sample: &Sample) -> Option<&'a Location> {
    Some(recording.location_of(recording.frames_of(sample.stack).next()?))
}

/// Each function's last copy, which has the lines that were found later.
pub(crate) fn kept_code(recording: &Recording) -> HashMap<Identity<'_>, &Code> {
    (recording.code.iter().filter(|code| !code.bytes.is_empty()))
        .map(|it| {
            (
                identity(recording, it.module, it.start, it.generated_name),
                it,
            )
        })
        .collect()
}

pub(crate) struct Row {
    /// From the function's start.
    pub offset: u64,
    /// `L1:` where it is jumped to.
    pub label: String,
    pub text: String,
    pub line: Option<Line>,
}

pub(crate) struct Listing<'a> {
    recording: &'a Recording,
    pub code: &'a Code,
    /// Decoded as if the function began at address 0. Never empty.
    instructions: Vec<Instruction>,
}

impl<'a> Listing<'a> {
    /// `code` is one of [`kept_code`].
    pub fn new(recording: &'a Recording, code: &'a Code) -> Self {
        let decoder = Decoder::new(64, &code.bytes, DecoderOptions::NONE);
        Self {
            recording,
            code,
            instructions: decoder.into_iter().collect(),
        }
    }

    pub fn len(&self) -> usize {
        self.instructions.len()
    }

    pub fn index_at(&self, offset: u64) -> usize {
        self.instructions.partition_point(|it| it.ip() <= offset) - 1
    }

    pub fn rows(&self) -> impl Iterator<Item = Row> {
        let labels = self.labels();
        let targets: HashMap<_, _> = (self.code.targets.iter())
            .map(|&(at, name)| (at.cast_unsigned(), name))
            .collect();
        let mut formatter = formatter();
        self.instructions.iter().map(move |instruction| {
            let (offset, mut text) = (instruction.ip(), String::new());
            if instruction.op0_kind() == OpKind::NearBranch64 {
                formatter.format_mnemonic(instruction, &mut text);
                let target = instruction.near_branch64();
                let name = match (labels.get(&target), targets.get(&target)) {
                    (Some(label), _) if target <= offset => format!("L{label} ↑"),
                    (Some(label), _) => format!("L{label} ↓"),
                    (_, Some(&name)) => self.recording.text(name).to_owned(),
                    _ => format!("{:#x}", self.code.start.wrapping_add(target)),
                };
                text = format!("{text:<7} {name}");
            } else {
                formatter.format(instruction, &mut text);
            }
            Row {
                offset,
                label: (labels.get(&offset)).map_or_else(String::new, |it| format!("L{it}:")),
                text,
                line: Line::at(&self.code.lines, offset),
            }
        })
    }

    /// Numbers the instructions that are jumped to.
    fn labels(&self) -> BTreeMap<u64, usize> {
        let is_a_start = |target: &u64| self.instructions[self.index_at(*target)].ip() == *target;
        let targets: BTreeSet<u64> = (self.instructions.iter())
            .filter(|instruction| instruction.op0_kind() == OpKind::NearBranch64)
            .map(Instruction::near_branch64)
            .filter(is_a_start)
            .collect();
        targets.into_iter().zip(1..).collect()
    }
}

fn formatter() -> IntelFormatter {
    let mut formatter = IntelFormatter::new();
    let options = formatter.options_mut();
    options.set_first_operand_char_index(8);
    options.set_space_after_operand_separator(true);
    options.set_rip_relative_addresses(true);
    options.set_show_branch_size(false);
    options.set_hex_prefix("0x");
    options.set_hex_suffix("");
    options.set_uppercase_hex(false);
    formatter
}
