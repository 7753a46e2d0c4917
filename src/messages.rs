//! vmprof's own lines on stderr.

use std::io::Write;

const MAX_WARNING_CHARS: usize = 1000;

/// Prints one of vmprof's own messages. A closed stderr is no reason to fail.
pub fn say(message: &str) {
    let _ = writeln!(std::io::stderr(), "vmprof: {message}");
}

/// Text from the guest as one short line that a terminal cannot take for a command.
pub fn printable(text: &str) -> String {
    let mut line = String::new();
    for character in text.chars().take(MAX_WARNING_CHARS) {
        if character.is_control() {
            line.extend(character.escape_default());
        } else {
            line.push(character);
        }
    }
    line
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_warning_cannot_drive_the_terminal() {
        assert_eq!(
            printable("a\x1b[2J\r\n\u{9b}é"),
            "a\\u{1b}[2J\\r\\n\\u{9b}é"
        );
        assert_eq!(printable(&"x".repeat(1 << 20)).len(), MAX_WARNING_CHARS);
    }
}
