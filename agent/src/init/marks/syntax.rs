//! What a mark looks like, and where it is written.

use agent::protocol::{Mark, Scope};

pub const FIFO: &str = "/dev/vmprof-mark";
pub const SYNTAX: &str = "note TEXT | [--pid N | --tid N] begin NAME | [--pid N | --tid N] end NAME [--count N] | pause | resume";
/// Up to this length, lines from several writers are never mixed.
pub const MAX_LINE: usize = libc::PIPE_BUF;

/// The host acts on these when they arrive. It places the others by their times.
pub fn is_urgent(mark: &Mark) -> bool {
    matches!(mark, Mark::Pause | Mark::Resume)
}

pub fn bounds_region(mark: &Mark) -> bool {
    matches!(
        mark,
        Mark::Begin(_) | Mark::End { .. } | Mark::TrialBegin | Mark::TrialEnd { .. }
    )
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Written {
    /// `@NANOSECONDS`, if the writer read the clock itself.
    pub stamp: Option<u64>,
    pub scope: Scope,
    /// The writer waits until the line has been relayed.
    pub waits: bool,
    /// `--waits` alone has none, and says that regions are to come.
    pub mark: Option<Mark>,
}

fn split_word(text: &str) -> (&str, &str) {
    let text = text.trim();
    text.split_once(char::is_whitespace)
        .map_or((text, ""), |(word, rest)| (word, rest.trim_start()))
}

pub fn parse_line(mut line: &str) -> Option<Written> {
    let mut written = Written::default();
    if let Some(stamped) = line.trim_start().strip_prefix('@') {
        let (stamp, rest) = split_word(stamped);
        (written.stamp, line) = (Some(stamp.parse().ok()?), rest);
    }
    while let Some(options) = line.trim_start().strip_prefix("--") {
        let (word, rest) = split_word(options);
        let (name, (id, after_id)) = match word.split_once('=') {
            Some((name, id)) => (name, (id, rest)),
            None => (word, split_word(rest)),
        };
        match (name.to_ascii_lowercase().as_str(), written.scope) {
            ("waits", _) => (written.waits, line) = (true, rest),
            ("pid", Scope::Guest) => {
                (written.scope, line) = (Scope::Process(id.parse().ok()?), after_id)
            }
            ("tid", Scope::Guest) => {
                (written.scope, line) = (Scope::Thread(id.parse().ok()?), after_id)
            }
            _ => return None,
        }
    }
    if !(written.waits && line.is_empty()) {
        written.mark = Some(parse(line)?);
    }
    Some(written)
}

fn parse(text: &str) -> Option<Mark> {
    let (verb, rest) = split_word(text);
    Some(match (verb.to_ascii_lowercase().as_str(), rest) {
        ("pause", "") => Mark::Pause,
        ("resume", "") => Mark::Resume,
        (_, "") => return None,
        ("note", text) => Mark::Note(text.to_owned()),
        ("begin", name) => Mark::Begin(name.to_owned()),
        ("end", rest) => parse_end(rest)?,
        ("trial", rest) => parse_trial(rest)?,
        _ => return None,
    })
}

fn parse_trial(text: &str) -> Option<Mark> {
    let (verb, rest) = split_word(text);
    match (verb.to_ascii_lowercase().as_str(), rest) {
        ("begin", "") => Some(Mark::TrialBegin),
        ("end", count) => count.parse().ok().map(|count| Mark::TrialEnd { count }),
        ("keep", name) if !name.is_empty() => Some(Mark::TrialKeep(name.to_owned())),
        _ => None,
    }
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
            let written = parse_line(line).unwrap();
            assert_eq!(
                (written.stamp, written.mark),
                (stamp, Some(mark)),
                "{line:?}"
            );
        }
    }

    #[test]
    fn options_come_before_the_verb_and_are_part_of_a_name_after_it() {
        let begin = |name: &str| Some(Mark::Begin(name.into()));
        for (line, scope, waits, mark) in [
            ("--pid 7 begin a", Scope::Process(7), false, begin("a")),
            (
                "@1 --waits --TID=8 begin a",
                Scope::Thread(8),
                true,
                begin("a"),
            ),
            ("begin a --pid 7", Scope::Guest, false, begin("a --pid 7")),
            ("--waits\n", Scope::Guest, true, None),
            (
                "trial end 3",
                Scope::Guest,
                false,
                Some(Mark::TrialEnd { count: 3 }),
            ),
        ] {
            let written = parse_line(line).unwrap();
            assert_eq!(
                (written.scope, written.waits, written.mark),
                (scope, waits, mark)
            );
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
        for line in [
            "",
            "begin",
            "pause now",
            "stop",
            "@x pause",
            "@1",
            "--pid begin a",
            "--pid 1 --tid 2 begin a",
            "trial keep",
        ]
        .iter()
        .chain(&ends)
        {
            assert_eq!(parse_line(line), None, "{line:?}");
        }
    }
}
