//! Tells CPython's version from its ELF file, and finds its state and its evaluation loop.

use std::ops::Range;

use gimli::{BaseAddresses, CieOrFde, EhFrame, LittleEndian, UnwindSection};
use iced_x86::{Decoder, DecoderOptions, OpKind};
use object::{Object, ObjectSection};
use serde::{Deserialize, Serialize};

use super::generated::LAYOUTS;
use super::layout::{Frames, Layout};
use super::published;
use crate::elf::Elf;
use crate::reader::Recognised;

pub(crate) const SIGN: &str = "_PyEval_EvalFrameDefault";
/// It holds `_PyRuntime`, and is all that a program keeps if it has no symbols.
pub(crate) const SECTION: &str = ".PyRuntime";
pub(crate) const VERSIONS: &str = "CPython 3.8 to 3.14";

/// A function that each version added, for those that do not export their number.
const NEW_IN: [(u8, &str); 3] = [(10, "Py_NewRef"), (9, "PyFrame_GetBack"), (8, "Py_RunMain")];
const RELEASE_CANDIDATE: u8 = 0xc0;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Description {
    pub(super) layout: Layout,
    /// The link address of `_PyRuntime`.
    pub(super) state: u64,
    /// Those of the evaluation loop and of its cold part, where frames are matched with its calls.
    pub(super) evaluation: [Range<u64>; 2],
}

pub(crate) fn recognise(elf: &Elf) -> Recognised<Description> {
    let state = (elf.symbol("_PyRuntime").map(|symbol| symbol.address))
        .or_else(|| Some(elf.file.section_by_name(SECTION)?.address()));
    let initial = state.and_then(|at| elf.bytes(at)).unwrap_or_default();
    let number = published::version(initial)
        .or_else(|| elf.variable("Py_Version").map(u32::from_le_bytes))
        .map(u32::to_be_bytes);
    let (minor, name) = match (number, unnumbered_minor(elf)) {
        (Some([major, minor, micro, level]), _) => (
            Some(minor).filter(|_| major == 3 && level >= RELEASE_CANDIDATE),
            format!("CPython {major}.{minor}.{micro}"),
        ),
        (None, Some(minor)) => (Some(minor), format!("CPython 3.{minor}")),
        (None, None) => (None, "CPython".into()),
    };
    let describe = || {
        let minor = minor?;
        // `Py_TRACE_REFS` puts two more pointers in every object.
        let generated = (LAYOUTS.into_iter().find(|layout| layout.minor == minor))
            .filter(|_| elf.symbol("_Py_ForgetReference").is_none());
        let layout = generated.or_else(|| published::layout(initial, minor))?;
        let evaluation = match layout.frames {
            Frames::Objects { .. } => evaluation_loop(elf)?,
            _ => [0..0, 0..0],
        };
        Some(Description {
            layout,
            state: state?,
            evaluation,
        })
    };
    let description = describe();
    Recognised { name, description }
}

fn unnumbered_minor(elf: &Elf) -> Option<u8> {
    if elf.symbol(SIGN).is_some() {
        let newest = NEW_IN.into_iter().find(|(_, it)| elf.symbol(it).is_some());
        return newest.map(|(minor, _)| minor);
    }
    // With no symbols, there is still the text of `sys.version`.
    let constants = elf.file.section_by_name(".rodata")?.data().ok()?;
    let has = |text: String| {
        constants
            .windows(text.len())
            .any(|it| it == text.as_bytes())
    };
    let mut minors = (11..=12).filter(|minor| has(format!("3.{minor}.")));
    minors.next().filter(|_| minors.next().is_none())
}

fn evaluation_loop(elf: &Elf) -> Option<[Range<u64>; 2]> {
    let symbol = elf.symbol(SIGN)?;
    let hot = symbol.address..symbol.address.checked_add(symbol.size)?;
    let code = (elf.bytes(hot.start)?).get(..usize::try_from(symbol.size).ok()?)?;
    let mut targets: Vec<u64> = Decoder::with_ip(64, code, hot.start, DecoderOptions::NONE)
        .into_iter()
        .filter(|it| it.op0_kind() == OpKind::NearBranch64 && !it.is_call_near())
        .map(|jump| jump.near_branch64())
        .filter(|target| !hot.contains(target))
        .collect();
    targets.sort_unstable();
    // The cold part has no symbol in a stripped file. Unlike a tail call, jumps enter it in the middle.
    let entries = |function: &Range<u64>| {
        let up_to = |address| targets.partition_point(|&target| target <= address);
        up_to(function.end.saturating_sub(1)).saturating_sub(up_to(function.start))
    };
    let cold = (functions(elf).unwrap_or_default().into_iter())
        .filter(|function| entries(function) > 0)
        .max_by_key(entries);
    Some([hot, cold.unwrap_or(0..0)])
}

fn functions(elf: &Elf) -> Option<Vec<Range<u64>>> {
    let section = elf.file.section_by_name(".eh_frame")?;
    let frames = EhFrame::new(section.data().ok()?, LittleEndian);
    let bases = BaseAddresses::default().set_eh_frame(section.address());
    let (mut entries, mut functions) = (frames.entries(&bases), Vec::new());
    while let Ok(Some(entry)) = entries.next() {
        if let CieOrFde::Fde(partial) = entry
            && let Ok(function) = partial.parse(EhFrame::cie_from_offset)
        {
            functions.push(function.initial_address()..function.end_address());
        }
    }
    Some(functions)
}
