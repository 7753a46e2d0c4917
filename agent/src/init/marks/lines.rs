//! Cuts what is read from the FIFO into marks, even where a writer leaves out the line end.

use super::syntax::{MAX_LINE, is_urgent, parse_line};

/// No library's buffer is smaller, so a shorter read ends where its writer chose to.
const MIN_BUFFER: usize = 512;

#[derive(Default)]
pub struct Line {
    pub bytes: Vec<u8>,
    /// When its last bytes came.
    pub read_at: u64,
}

#[derive(Default)]
pub struct Lines {
    unfinished: Line,
    /// Whether `unfinished` is a mark as it stands, which its writer may yet add to.
    may_be_whole: bool,
}

impl Lines {
    /// The lines that one read completes.
    pub fn split(&mut self, read: &[u8], read_at: u64) -> Vec<Line> {
        let mark_in = |bytes: &[u8]| parse_line(&String::from_utf8_lossy(bytes))?.mark;
        let mut lines = Vec::new();
        for piece in read.split_inclusive(|&byte| byte == b'\n') {
            if std::mem::take(&mut self.may_be_whole) && mark_in(piece).is_some() {
                lines.push(self.take_unfinished());
            }
            let Line { bytes, .. } = &mut self.unfinished;
            bytes.extend(piece.iter().take(MAX_LINE - bytes.len()));
            self.unfinished.read_at = read_at;
            if piece.ends_with(b"\n") {
                lines.push(self.take_unfinished());
            }
        }
        match mark_in(&self.unfinished.bytes) {
            // Nothing can follow these words, and they cannot wait.
            Some(mark) if is_urgent(&mark) => lines.push(self.take_unfinished()),
            mark => self.may_be_whole = mark.is_some() && read.len() < MIN_BUFFER,
        }
        lines
    }

    pub fn take_unfinished(&mut self) -> Line {
        std::mem::take(&mut self.unfinished)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each line, after the number of the read that dates it.
    fn lines_of(reads: &[&str]) -> Vec<String> {
        let mut lines = Lines::default();
        let found = (reads.iter().zip(0..)).flat_map(|(read, at)| lines.split(read.as_bytes(), at));
        let show = |line: Line| format!("{} {}", line.read_at, line.bytes.escape_ascii());
        found.map(show).collect()
    }

    #[test]
    fn a_mark_with_no_line_end_is_ended_by_the_next() {
        assert_eq!(
            lines_of(&["begin a", "note b\nend a", "@5 begin c\n", "resume"]),
            [
                "0 begin a",
                "1 note b\\n",
                "1 end a",
                "2 @5 begin c\\n",
                "3 resume"
            ]
        );
    }

    #[test]
    fn a_line_written_in_pieces_stays_whole() {
        assert_eq!(
            lines_of(&["end ", "a", " --count ", "5", "\n"]),
            ["4 end a --count 5\\n"]
        );
        let full_buffer = format!("{:\n>4096}", "begin back");
        let lines = lines_of(&[&full_buffer, "end load\n"]);
        assert_eq!(lines.last().unwrap(), "1 begin backend load\\n");
    }
}
