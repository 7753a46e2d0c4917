//! Turns DWARF call frame information into rows.

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, CommonInformationEntry, DebugFrame, EhFrame, EhFrameHdr,
    EndianSlice, Pointer, RegisterRule, UnwindContext, UnwindExpression, UnwindOffset,
    UnwindSection, UnwindTableRow,
};
use object::elf::{PT_GNU_EH_FRAME, PT_LOAD};
use object::read::elf::ProgramHeader;
use object::{LittleEndian, Object, ObjectSection};
use rustc_hash::FxHashMap;

use super::entry_point;
use super::program::{Code, Elf, segments};
use super::rows::Rows;
use super::rule::{CALLEE_SAVED, Cfa, Recovery, Rule, Standard};
use crate::flat;
use crate::memory::index;
use crate::registers::number::RIP;

type Reader<'a> = EndianSlice<'a, gimli::LittleEndian>;

const MAX_UNCOMPRESSED: u64 = 256 << 20;
/// A CIE's instructions run again for each function, and expressions are copied for each row.
/// Real ones take tens of bytes.
const MAX_REPEATED_BYTES: usize = 1024;
/// Each row that denies a caller is checked against the code. Real files have a few.
const MAX_OUTERMOST_ROWS: u32 = 4096;

pub(super) fn add_eh_frame(elf: &Elf, code: &Code, rows: &mut Rows) -> Option<()> {
    let (address, bytes) = match elf.section_by_name(".eh_frame") {
        Some(section) => (section.address(), section.data().ok()?),
        None => eh_frame_by_segment(elf)?,
    };
    let start = |name| {
        elf.section_by_name(name)
            .map_or(0, |section| section.address())
    };
    let bases = BaseAddresses::default()
        .set_eh_frame(address)
        .set_text(start(".text"))
        .set_got(start(".got"));
    add_eh_frame_bytes(bytes, &bases, code, rows);
    Some(())
}

pub(super) fn add_eh_frame_bytes(
    bytes: &[u8],
    bases: &BaseAddresses,
    code: &Code,
    rows: &mut Rows,
) {
    let mut section = EhFrame::new(bytes, gimli::LittleEndian);
    section.set_address_size(8);
    add_section(&section, bases, code, rows);
}

/// Finds `.eh_frame` as the C++ runtime does, for files without section headers.
fn eh_frame_by_segment<'a>(elf: &Elf<'a>) -> Option<(u64, &'a [u8])> {
    let segment = segments(elf, PT_GNU_EH_FRAME).next()?;
    let bases = BaseAddresses::default().set_eh_frame_hdr(segment.p_vaddr(LittleEndian));
    let header = EhFrameHdr::new(
        segment.data(LittleEndian, elf.data()).ok()?,
        gimli::LittleEndian,
    );
    let Pointer::Direct(address) = header.parse(&bases, 8).ok()?.eh_frame_ptr() else {
        return None;
    };
    segments(elf, PT_LOAD).find_map(|segment| {
        let start = index(address.checked_sub(segment.p_vaddr(LittleEndian))?);
        Some((
            address,
            segment.data(LittleEndian, elf.data()).ok()?.get(start..)?,
        ))
    })
}

pub(super) fn add_debug_frame(elf: &Elf, code: &Code, rows: &mut Rows) -> Option<()> {
    let stored = elf
        .section_by_name(".debug_frame")?
        .compressed_data()
        .ok()?;
    if !(1..=MAX_UNCOMPRESSED).contains(&stored.uncompressed_size) {
        return None;
    }
    let bytes = stored.decompress().ok()?;
    let mut section = DebugFrame::new(&bytes, gimli::LittleEndian);
    section.set_address_size(8);
    add_section(&section, &BaseAddresses::default(), code, rows);
    Some(())
}

fn add_section<'a, S>(section: &S, bases: &BaseAddresses, code: &Code, rows: &mut Rows)
where
    S: UnwindSection<Reader<'a>>,
    S::Offset: UnwindOffset<usize>,
{
    let mut cies: FxHashMap<usize, gimli::Result<CommonInformationEntry<Reader<'a>>>> =
        FxHashMap::default();
    let mut context = Box::new(UnwindContext::new());
    let mut outermost_rows = 0;
    let mut entries = section.entries(bases);
    while let Ok(Some(entry)) = entries.next()
        && !rows.is_full()
    {
        let CieOrFde::Fde(partial) = entry else {
            continue;
        };
        let Ok(fde) = partial.parse(|section, bases, offset| {
            let parse = || section.cie_from_offset(bases, offset);
            cies.entry(UnwindOffset::into(offset))
                .or_insert_with(parse)
                .clone()
        }) else {
            continue;
        };
        if fde.cie().entry_len() > MAX_REPEATED_BYTES {
            continue;
        }
        let Ok(mut table) = fde.rows(section, bases, &mut context) else {
            continue;
        };
        let extent = fde.initial_address()..fde.end_address();
        rows.begin(extent.clone());
        let mut described_to = fde.initial_address();
        while let Ok(Some(row)) = table.next_row() {
            let rule = standard(row, fde.cie()).or_else(|| general(row, fde.cie(), section, rows));
            // Hand-written code also leaves the return address undefined where it is hard to describe.
            let rule = rule.filter(|&rule| {
                outermost_rows += u32::from(rule == Rule::Outermost);
                rule != Rule::Outermost
                    || outermost_rows <= MAX_OUTERMOST_ROWS
                        && !entry_point::returns(code, &extent, row.start_address())
            });
            rows.push(row.start_address(), rule.unwrap_or(Rule::Unknown));
            described_to = row.end_address();
        }
        rows.push(described_to, Rule::Unknown);
    }
}

fn standard(row: &UnwindTableRow<usize>, cie: &CommonInformationEntry<Reader>) -> Option<Rule> {
    let return_address = cie.return_address_register();
    match row.register(return_address)? {
        RegisterRule::Undefined => return Some(Rule::Outermost),
        RegisterRule::Offset(-8) if !cie.is_signal_trampoline() => {}
        _ => return None,
    }
    let &CfaRule::RegisterAndOffset { register, offset } = row.cfa() else {
        return None;
    };
    let mut saved = [0; 6];
    for (register, rule) in row
        .registers()
        .filter(|(register, _)| *register != return_address)
    {
        let Some(number) = tracked(*register) else {
            continue;
        };
        match rule {
            RegisterRule::SameValue => {}
            &RegisterRule::Offset(offset) if offset != 0 => {
                saved[CALLEE_SAVED.iter().position(|&saved| saved == number)?] =
                    offset.try_into().ok()?;
            }
            _ => return None,
        }
    }
    Some(Rule::Standard(Standard {
        base: tracked(register)?,
        offset: offset.try_into().ok()?,
        saved,
    }))
}

fn general<'a>(
    row: &UnwindTableRow<usize>,
    cie: &CommonInformationEntry<Reader<'a>>,
    section: &impl UnwindSection<Reader<'a>>,
    rows: &mut Rows,
) -> Option<Rule> {
    let bytes = |expression: &UnwindExpression<usize>| {
        Some(expression.get(section).ok()?.0.slice())
            .filter(|bytes| bytes.len() <= MAX_REPEATED_BYTES)
    };
    let mut stored = flat::encode(&match row.cfa() {
        &CfaRule::RegisterAndOffset { register, offset } => Cfa::Register {
            base: tracked(register)?,
            offset,
        },
        CfaRule::Expression(expression) => Cfa::Expression(bytes(expression)?),
    });
    let mut count = 0;
    let mut add = |number: u8, recovery: Recovery| {
        stored.extend(flat::encode(&(number, recovery)));
        count += 1;
    };
    let return_address = cie.return_address_register();
    if matches!(
        row.register(return_address),
        None | Some(RegisterRule::SameValue)
    ) {
        // The return address has not left its register, which cannot be RIP itself.
        add(
            RIP,
            Recovery::InRegister(tracked(return_address).filter(|&number| number != RIP)?),
        );
    }
    for (register, rule) in row.registers() {
        let recovery = match rule {
            RegisterRule::SameValue => continue,
            &RegisterRule::Offset(offset) => Recovery::AtOffset(offset),
            &RegisterRule::ValOffset(offset) => Recovery::IsOffset(offset),
            &RegisterRule::Register(other) => {
                tracked(other).map_or(Recovery::Lost, Recovery::InRegister)
            }
            RegisterRule::Expression(expression) => Recovery::AtExpression(bytes(expression)?),
            RegisterRule::ValExpression(expression) => Recovery::IsExpression(bytes(expression)?),
            _ => Recovery::Lost,
        };
        if *register == return_address {
            add(RIP, recovery);
        } else if let Some(number) = tracked(*register).filter(|&number| number != RIP) {
            add(number, recovery);
        }
    }
    Some(Rule::General {
        position: rows.store(stored),
        count,
        signal: cie.is_signal_trampoline(),
    })
}

/// The number of a general register or RIP. Vector registers are not followed.
fn tracked(register: gimli::Register) -> Option<u8> {
    u8::try_from(register.0)
        .ok()
        .filter(|&number| number <= RIP)
}
