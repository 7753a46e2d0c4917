//! Reads the `_Py_DebugOffsets` with which `_PyRuntime` starts since 3.13.

use super::layout::{Code, Copies, Entry, Frame, Frames, Layout, Objects, Threads};

const COOKIE: &[u8] = b"xdebugpy";
/// `FRAME_OWNED_BY_CSTACK` in 3.13. In 3.14 that is 4, and 3 is the shim's own.
const SHIM_OWNER: u8 = 3;

/// The words of each group, in their order: the header, the runtime, the interpreter, the thread, the frame,
/// code, several kinds of object, bytes and strings. The structure is stable only within a minor version.
fn group_sizes(minor: u8) -> Option<[usize; 9]> {
    match minor {
        13 => Some([3, 3, 13, 9, 6, 10, 20, 3, 4]),
        14 => Some([3, 3, 16, 9, 8, 11, 24, 3, 4]),
        _ => None,
    }
}

/// As `PY_VERSION_HEX`.
pub(super) fn version(runtime: &[u8]) -> Option<u32> {
    Some(u32::from_le_bytes(
        *runtime.strip_prefix(COOKIE)?.first_chunk()?,
    ))
}

pub(super) fn layout(runtime: &[u8], minor: u8) -> Option<Layout> {
    let mut words = runtime.as_chunks().0;
    let groups = group_sizes(minor)?.map(|size| {
        let group = words.split_off(..size).unwrap_or_default();
        Vec::from_iter(group.iter().map(|&word| u64::from_le_bytes(word)))
    });
    let [
        header,
        runtime,
        interpreter,
        thread,
        frame,
        code,
        _,
        bytes,
        text,
    ] = &groups;
    let &[_, text_state, size, ascii_text] = &text[..] else {
        return None;
    };
    // A group starts with its structure's size. Had the groups moved, these would not fit.
    let fits = |group: &[u64]| group.iter().all(|&offset| offset <= group[0]);
    (bytes[1] == size && fits(thread) && fits(frame) && fits(code)).then_some(())?;
    let has_copies = minor >= 14 && header[2] != 0;
    Some(Layout {
        minor,
        threads: Threads {
            first_interpreter: runtime[2],
            next_interpreter: interpreter[2],
            first: interpreter[3],
            previous: thread[1],
            next: thread[2],
            id: thread[5],
            top: thread[4],
        },
        frames: Frames::UnderShims {
            entry: Entry {
                member: frame[5],
                least: SHIM_OWNER,
            },
            copies: has_copies.then(|| Copies {
                index_in_frame: frame[7],
                array_in_code: code[10],
            }),
        },
        frame: Frame {
            previous: frame[1],
            code: frame[2],
            instruction: frame[3],
        },
        code: Code {
            file: code[1],
            first_line: code[5],
            name: code[3],
            line_table: code[4],
            instructions: code[9],
        },
        objects: Objects {
            size,
            bytes: bytes[2],
            text_state,
            // That build gives `interned` a whole byte.
            text_kind_bit: if has_copies { 8 } else { 2 },
            ascii_text,
            // The length and the address of a copy in UTF-8 come between.
            other_text: ascii_text.wrapping_add(16),
        },
    })
}
