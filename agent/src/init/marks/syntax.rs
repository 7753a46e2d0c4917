//! What a mark looks like, and where it is written.

use agent::protocol::Mark;

pub const FIFO: &str = "/dev/vmprof-mark";
pub const SYNTAX: &str = "note TEXT | begin NAME | end NAME [--count N] | pause | resume";
/// Up to this length, lines from several writers are never mixed.
pub const MAX_LINE: usize = libc::PIPE_BUF;

/// The host acts on these when they arrive. It places the others by their times.
pub fn is_urgent(mark: &Mark) -> bool {
    matches!(mark, Mark::Pause | Mark::Resume)
}

fn split_word(text: &str) -> (&str, &str) {
    let text = text.trim();
    text.split_once(char::is_whitespace)
        .map_or((text, ""), |(word, rest)| (word, rest.trim_start()))
}

/// A mark, after `@NANOSECONDS` if the writer read the clock itself.
pub fn parse_line(line: &str) -> Option<(Option<u64>, Mark)> {
    let (first, rest) = split_word(line);
    match first.strip_prefix('@') {
        Some(stamp) => Some((Some(stamp.parse().ok()?), parse(rest)?)),
        None => Some((None, parse(line)?)),
    }
}

pub fn parse(text: &str) -> Option<Mark> {
    let (verb, rest) = split_word(text);
    Some(match (verb.to_ascii_lowercase().as_str(), rest) {
        ("pause", "") => Mark::Pause,
        ("resume", "") => Mark::Resume,
        (_, "") => return None,
        ("note", text) => Mark::Note(text.to_owned()),
        ("begin", name) => Mark::Begin(name.to_owned()),
        ("end", rest) => parse_end(rest)?,
        _ => return None,
    })
}

/// `NAME`, with `--count N` or `--count=N` after or before it.
fn parse_end(text: &str) -> Option<Mark> {
    let Some((before, option)) = text.rsplit_once("--count") else {
        return Some(Mark::End {
            name: text.to_owned(),
            count: None,
        });
    };
    let (count, after) = split_word(option.strip_prefix('=').unwrap_or(option));
    let name = match (before.trim_end(), after) {
        ("", "") => return None,
        (name, "") | ("", name) => name.to_owned(),
        _ => return None,
    };
    Some(Mark::End {
        name,
        count: Some(count.parse().ok()?),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parses_every_kind_of_mark() {
        let end = |name: &str, count| Mark::End {
            name: name.into(),
            count,
        };
        for (line, stamp, mark) in [
            (
                "note cache is  warm\n",
                None,
                Mark::Note("cache is  warm".into()),
            ),
            ("@12 begin a b\r\n", Some(12), Mark::Begin("a b".into())),
            ("end a b", None, end("a b", None)),
            ("end a b --count 7", None, end("a b", Some(7))),
            ("end --count=7 a", None, end("a", Some(7))),
            ("  PAUSE ", None, Mark::Pause),
            ("@0\tresume", Some(0), Mark::Resume),
        ] {
            assert_eq!(parse_line(line), Some((stamp, mark)), "{line:?}");
        }
    }

    #[test]
    fn refuses_what_is_no_mark() {
        let ends = [
            "end",
            "end --count 1",
            "end a --count",
            "end a --count -1",
            "end a --count 1 b",
        ];
        for line in ["", "begin", "pause now", "stop", "@x pause", "@1"]
            .iter()
            .chain(&ends)
        {
            assert_eq!(parse_line(line), None, "{line:?}");
        }
    }
}
