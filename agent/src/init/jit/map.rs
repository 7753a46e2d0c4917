//! Reads one process's perf map.

use agent::protocol::{FromAgent, JitSymbol, parse_perf_map};
use anyhow::Result;

use super::tail::{PIECE_BYTES, Tail};
use crate::port::Port;

/// Whether a last line with no line end may still grow.
#[derive(Clone, Copy, PartialEq)]
pub enum Writer {
    Running,
    Gone,
}

pub struct Map(pub Tail);

impl Map {
    pub fn relay(&mut self, pid: u32, writer: Writer, time_ns: u64, port: &mut Port) -> Result<()> {
        self.new_symbols(writer, |symbols| {
            port.queue(&FromAgent::JitSymbols {
                time_ns,
                pid,
                symbols,
            })
        })
    }

    fn new_symbols(
        &mut self,
        writer: Writer,
        mut take: impl FnMut(Vec<JitSymbol>) -> Result<()>,
    ) -> Result<()> {
        self.0.read(|_, piece| {
            // A writer that maps the file makes it longer ahead of need.
            let text = piece.split(|&byte| byte == 0).next().unwrap_or(piece);
            let whole_lines = match text.iter().rposition(|byte| b"\r\n".contains(byte)) {
                Some(last) => last + 1,
                // A line too long to wait for, whose name will be cut anyway.
                None if text.len() == PIECE_BYTES || writer == Writer::Gone => text.len(),
                None => 0,
            };
            if whole_lines > 0 {
                take(parse_perf_map(&text[..whole_lines]).collect())?;
            }
            Ok(whole_lines)
        })
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::io::Write;

    use agent::protocol::MAX_JIT_NAME;

    use super::*;

    fn read(map: &mut Map, writer: Writer) -> Vec<(u64, u64, String)> {
        let mut all = Vec::new();
        map.new_symbols(writer, |symbols| {
            all.extend(symbols);
            Ok(())
        })
        .unwrap();
        all.iter()
            .map(|symbol| {
                (
                    symbol.start,
                    symbol.size,
                    String::from_utf8_lossy(&symbol.name).into(),
                )
            })
            .collect()
    }

    #[test]
    fn each_whole_line_is_read_once() {
        let mut file = tempfile::NamedTempFile::new().unwrap();
        let mut map = Map(Tail::open(file.path()).unwrap());
        write!(
            file,
            "10 2 JS:*fib a.js:1\r\nnot a symbol\n0x20  0x4 Interpreter\n30 8 cut"
        )
        .unwrap();
        assert_eq!(
            read(&mut map, Writer::Running),
            [
                (16, 2, "JS:*fib a.js:1".into()),
                (32, 4, "Interpreter".into())
            ]
        );
        assert_eq!(read(&mut map, Writer::Running), []);
        write!(
            file,
            " short\n40 1 {}\n50 1 last\n",
            "x".repeat(3 * PIECE_BYTES)
        )
        .unwrap();
        let expected = [
            (48, 8, "cut short".into()),
            (64, 1, "x".repeat(MAX_JIT_NAME)),
            (80, 1, "last".into()),
        ];
        assert_eq!(read(&mut map, Writer::Running), expected);

        fs::write(file.path(), "60 1 afresh\n").unwrap();
        assert_eq!(read(&mut map, Writer::Running), [(96, 1, "afresh".into())]);
    }

    #[test]
    fn a_last_line_needs_no_line_end_once_its_writer_has_gone() {
        let mut file = tempfile::NamedTempFile::new().unwrap();
        let mut map = Map(Tail::open(file.path()).unwrap());
        write!(file, "10 2 first\n20 4 last").unwrap();
        let expected = [(16, 2, "first".into()), (32, 4, "last".into())];
        assert_eq!(read(&mut map, Writer::Gone), expected);
    }

    #[test]
    fn a_map_that_is_written_again_or_replaced_is_read_again() {
        let folder = tempfile::tempdir().unwrap();
        let (path, new) = (folder.path().join("map"), folder.path().join("new"));
        fs::write(&path, "10 2 one\n").unwrap();
        let mut map = Map(Tail::open(&path).unwrap());
        let mut names =
            || Vec::from_iter(read(&mut map, Writer::Running).into_iter().map(|it| it.2));
        assert_eq!(names(), ["one"]);
        fs::write(&path, "10 2 two\n20 2 longer\n").unwrap();
        assert_eq!(names(), ["two", "longer"]);
        fs::write(&new, "10 2 two\n20 2 longer\n30 2 renamed\n").unwrap();
        fs::rename(&new, &path).unwrap();
        assert_eq!(names(), ["two", "longer", "renamed"]);
        fs::remove_file(&path).unwrap();
        assert!(names().is_empty());
        fs::write(&path, "40 2 early\n\0\0\0\0\0\0\0\0\0\0\0\0").unwrap();
        assert_eq!(names(), ["early"]);
        fs::write(&path, "40 2 early\n50 2 padded\n\0\0").unwrap();
        assert_eq!(names(), ["padded"]);
    }

    #[test]
    fn a_map_is_read_however_it_is_spelt() {
        for text in [
            "ab0 1f a name\ncd0 2 other",
            "\u{feff}0XAB0\t0x1F\ta name \r\n\r\n  # note\r\n0000000000000CD0  2  other\r\n",
            "ab0 1f a name\rcd0 2 other\r",
            "ab0 1f a name\nef0 4\ncd0 2 other\0\0",
        ] {
            let file = tempfile::NamedTempFile::new().unwrap();
            fs::write(&file, text).unwrap();
            let found = read(&mut Map(Tail::open(file.path()).unwrap()), Writer::Gone);
            assert_eq!(
                found,
                [(0xab0, 0x1f, "a name".into()), (0xcd0, 2, "other".into())],
                "{text:?}"
            );
        }
    }
}
