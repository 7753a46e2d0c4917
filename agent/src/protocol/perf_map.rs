//! The lines of a perf map: `START SIZE NAME`, with the numbers in hexadecimal.

use super::messages::{ByteBuf, JitSymbol};

/// Longer names are cut.
pub const MAX_JIT_NAME: usize = 1024;

/// Lines of any other form are passed over.
pub fn parse_perf_map(text: &[u8]) -> impl Iterator<Item = JitSymbol> {
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    text.split(|byte| b"\r\n".contains(byte))
        .filter_map(parse_line)
}

fn parse_line(mut line: &[u8]) -> Option<JitSymbol> {
    let mut number = || {
        line = line.trim_ascii();
        let word = line.split_off(..line.iter().position(u8::is_ascii_whitespace)?)?;
        let ([b'0', b'x' | b'X', digits @ ..] | digits) = word;
        u64::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
    };
    let (start, size) = (number()?, number()?);
    let name = line.trim_ascii();
    Some(JitSymbol {
        start,
        size,
        name: ByteBuf::from(&name[..name.len().min(MAX_JIT_NAME)]),
    })
}
