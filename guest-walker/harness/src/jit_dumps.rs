//! Writes and reads jitdumps.

use guest_walker::{JitDump, JitRecord, UnwindTable};

pub const START: u64 = 0x7000;

/// A CIE, and an FDE for the 16 bytes before it.
const EH_FRAME: [u8; 48] = [
    20, 0, 0, 0, 0, 0, 0, 0, 1, b'z', b'R', 0, 1, 0x78, 16, 1, 0x1b, 0x0c, 7, 8, 0x90, 1, 0, 0, 16,
    0, 0, 0, 28, 0, 0, 0, 0xd0, 0xff, 0xff, 0xff, 16, 0, 0, 0, 0, 0x43, 0x0d, 8, 0, 0, 0, 0,
];

fn words(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|it| it.to_le_bytes()).collect()
}

fn record(kind: u64, parts: &[&[u8]]) -> Vec<u8> {
    let body = parts.concat();
    [words(&[kind | (16 + body.len() as u64) << 32, 5]), body].concat()
}

/// One function of 16 bytes, which is loaded and moved. Its two lines' addresses are `skew` too high.
pub fn example(skew: u64) -> Vec<u8> {
    let (first, second) = (START + skew, START + skew + 7);
    [
        words(&[0x1_4a69_5444, 40 | 62 << 32, 0, 0, 0]),
        record(
            2,
            &[
                &words(&[START, 2, first, 10]),
                b"a.js\0",
                &words(&[second, 11]),
                b"\xff\0",
            ],
        ),
        record(4, &[&words(&[48, 0, 0]), &EH_FRAME]),
        record(
            0,
            &[&words(&[0, START, START, 16, 0]), b"hot\0", &[0x90; 16]],
        ),
        record(1, &[&words(&[0, 0x9000, START, 0x9000, 16, 0])]),
    ]
    .concat()
}

/// Each record, as text. Unwind information is made into a table on the way.
pub fn describe(file: &[u8], piece: usize) -> Vec<String> {
    let (mut reader, mut records) = (JitDump::default(), Vec::new());
    for piece in file.chunks(piece) {
        reader.read(piece, |record| {
            records.push(match record {
                JitRecord::Lines { lines, .. } => {
                    let line = |(at, line, file): (_, _, &[u8])| {
                        format!("{at:#x} {}:{line} ", file.escape_ascii())
                    };
                    lines.map(line).collect()
                }
                JitRecord::Unwinding { eh_frame } => {
                    drop(UnwindTable::of_generated(16, eh_frame));
                    format!("{} bytes", eh_frame.len())
                }
                JitRecord::Load { start, name, .. } => {
                    format!("{start:#x} {}", name.escape_ascii())
                }
                other => format!("{other:?}"),
            });
        });
    }
    records
}

/// However a file arrives, it says the same.
pub fn read_in_pieces(file: &[u8]) {
    assert_eq!(
        describe(file, 1 + file.len() % 61),
        describe(file, usize::MAX)
    );
}
