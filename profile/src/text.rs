//! Text for people: safe names, fitted columns and readable quantities.

use std::borrow::Cow;
use std::fmt::Write;

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// Characters that move the cursor, start an escape code, or reorder or break the line.
fn is_active(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
}

/// Spells out control characters, so that text from the guest cannot drive a terminal.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(is_active) {
        return text.into();
    }
    let mut out = String::new();
    for c in text.chars() {
        match u32::from(c) {
            _ if !is_active(c) => out.push(c),
            code @ ..0x100 => _ = write!(out, "\\x{code:02x}"),
            code => _ = write!(out, "\\u{code:04x}"),
        }
    }
    out.into()
}

/// Shortens `text` to `width` columns. It drops the middle, because long names tend to differ at
/// both ends.
pub fn fit(text: &str, width: usize) -> Cow<'_, str> {
    fn bytes_within(chars: impl Iterator<Item = char>, mut columns: usize) -> usize {
        chars
            .map_while(|c| {
                columns = columns.checked_sub(c.width().unwrap_or(0))?;
                Some(c.len_utf8())
            })
            .sum()
    }
    if text.width() <= width {
        return text.into();
    }
    let Some(room) = width.checked_sub(1) else {
        return "".into();
    };
    let head = bytes_within(text.chars(), room - room / 2);
    let tail = bytes_within(text[head..].chars().rev(), room / 2);
    format!("{}…{}", &text[..head], &text[text.len() - tail..]).into()
}

/// Breaks `text` between words into lines of at most `width` columns.
pub fn wrap(text: &str, width: usize) -> Vec<String> {
    let mut lines = Vec::new();
    let mut line = String::new();
    for word in text.split_inclusive(' ') {
        if !line.is_empty() && line.width() + word.trim_end().width() > width {
            lines.push(std::mem::take(&mut line));
        }
        line.push_str(word);
    }
    lines.push(line);
    let fitted = lines.iter().map(|line| fit(line.trim_end(), width));
    fitted.map(Cow::into_owned).collect()
}

pub(crate) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// `1234567` as `1,234,567`.
pub fn grouped(number: u64) -> String {
    let digits = number.to_string();
    let mut out = String::new();
    for (index, digit) in digits.chars().enumerate() {
        if index > 0 && (digits.len() - index).is_multiple_of(3) {
            out.push(',');
        }
        out.push(digit);
    }
    out
}

/// A mean of counts, with as many digits as show a small change.
pub(crate) fn precise(count: f64) -> String {
    match format!("{count:.0}").parse() {
        Ok(whole @ 1000..) => grouped(whole),
        _ if count.fract() == 0.0 => count.to_string(),
        _ => format!("{count:.2}"),
    }
}

/// `1 sample`, `1,200 samples`.
pub fn counted(number: u64, noun: &str) -> String {
    format!(
        "{} {noun}{}",
        grouped(number),
        if number == 1 { "" } else { "s" }
    )
}

/// `value` to about three digits, in the largest of `units` that suits it. Each unit is a
/// thousand of the one before.
pub(crate) fn scaled(mut value: f64, units: [&str; 4]) -> String {
    let mut unit = 0;
    while value.abs() >= 999.5 && unit + 1 < units.len() {
        value /= 1000.0;
        unit += 1;
    }
    let decimals = match value.abs() {
        size if size >= 99.95 || (unit == 0 && size.fract() == 0.0) => 0,
        size if size >= 9.995 => 1,
        _ => 2,
    };
    format!("{value:.decimals$}{}", units[unit])
}

pub fn duration(ns: f64) -> String {
    scaled(ns, [" ns", " µs", " ms", " s"])
}

/// A command line as one would type it into a shell.
pub fn command_line(arguments: &[String]) -> String {
    let plain = |c: char| c.is_alphanumeric() || "-_./=:,+@%".contains(c);
    let quote = |argument: &String| match printable(argument) {
        text if !text.is_empty() && text.chars().all(plain) => text.into_owned(),
        text => format!("'{}'", text.replace('\'', r"'\''")),
    };
    arguments.iter().map(quote).collect::<Vec<_>>().join(" ")
}

/// Up to `most` of `names`, and how many more there are.
pub(crate) fn listing<S: AsRef<str>>(names: impl IntoIterator<Item = S>, most: usize) -> String {
    let mut names = names.into_iter();
    let shown: Vec<_> = names
        .by_ref()
        .take(most)
        .map(|name| printable(name.as_ref()).into_owned())
        .collect();
    match names.count() {
        _ if shown.is_empty() => "none".to_owned(),
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// `part` as a percentage of `whole`; 0 of nothing is 0%.
pub fn percent(part: u64, whole: u64) -> f64 {
    if whole == 0 {
        0.0
    } else {
        part as f64 * 100.0 / whole as f64
    }
}

/// A share that is known not to be zero, so that it must not be rounded to zero.
pub fn nonzero_percent(percent: f64) -> String {
    if percent < 0.01 {
        "<0.01%".into()
    } else {
        format!("{percent:.2}%")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tiny_share_is_not_shown_as_none() {
        assert_eq!(
            [0.003, 0.01, 5.0].map(nonzero_percent),
            ["<0.01%", "0.01%", "5.00%"]
        );
    }

    #[test]
    fn control_characters_are_spelled_out() {
        assert_eq!(
            printable("a\x1b[2J\n\u{9b}\u{202e}é"),
            r"a\x1b[2J\x0a\x9b\u202eé"
        );
    }

    #[test]
    fn fitting_counts_columns() {
        assert_eq!(fit("abcdefghij", 10), "abcdefghij");
        assert_eq!(fit("abcdefghij", 6), "abc…ij");
        assert_eq!(fit("日本語の名前です", 9), "日本…です");
    }

    #[test]
    fn quantities_keep_three_digits() {
        assert_eq!(grouped(1_234_567), "1,234,567");
        assert_eq!(duration(0.0), "0 ns");
        assert_eq!(duration(999_600.0), "1.00 ms");
        assert_eq!(duration(-12_340.0), "-12.3 µs");
        assert_eq!(duration(6e11), "600 s");
    }

    #[test]
    fn command_lines_are_quoted() {
        let arguments = ["sh", "-c", "echo 'a b'", ""].map(String::from);
        assert_eq!(command_line(&arguments), r"sh -c 'echo '\''a b'\''' ''");
    }
}
