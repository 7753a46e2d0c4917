//! Swift's identifiers, which repeat the words of earlier ones or are written in Punycode.

use crate::cursor::Cursor;
use crate::limits::Output;

/// One for each letter that can refer to a word.
const MAX_WORDS: usize = 26;
/// Decoding takes quadratic time.
const MAX_PUNYCODE: usize = 1024;

/// The words of a name so far.
#[derive(Default)]
pub(super) struct Words<'a>(Vec<&'a str>);

impl<'a> Words<'a> {
    pub(super) fn identifier(&mut self, input: &mut Cursor<'a>) -> Option<String> {
        if input.eat("00") {
            let len = input.number().filter(|&len| len <= MAX_PUNYCODE)?;
            input.eat("_");
            return punycode(input.take(len)?);
        }
        let mut out = Output::default();
        let mut more_words = input.eat("0");
        loop {
            while more_words && !input.at_digit() {
                let letter = input.letter().filter(u8::is_ascii_alphabetic)?;
                out.push(
                    self.0
                        .get(usize::from(letter.to_ascii_lowercase() - b'a'))?,
                )?;
                more_words = letter.is_ascii_lowercase();
            }
            if input.eat("0") {
                break;
            }
            let literal = input.counted()?;
            self.learn(literal);
            out.push(literal)?;
            if !more_words {
                break;
            }
        }
        Some(out.into_string())
    }

    /// A word starts at anything but a digit or `_`, and ends before `_` or a new run of capitals.
    fn learn(&mut self, mut text: &'a str) {
        while self.0.len() < MAX_WORDS && !text.is_empty() {
            text = text.trim_start_matches(|letter: char| letter.is_ascii_digit() || letter == '_');
            let len = text
                .as_bytes()
                .windows(2)
                .position(|pair| {
                    pair[1] == b'_'
                        || (pair[1].is_ascii_uppercase() && !pair[0].is_ascii_uppercase())
                })
                .map_or(text.len(), |last| last + 1);
            let (word, rest) = text.split_at(len);
            if word.len() > 1 {
                self.0.push(word);
            }
            text = rest;
        }
    }
}

/// RFC 3492, with `_` as the delimiter and `A` to `J` as the digits after `z`.
fn punycode(text: &str) -> Option<String> {
    let (plain, encoded) = text.rsplit_once('_').unwrap_or(("", text));
    let mut letters: Vec<char> = plain.chars().collect();
    let mut input = Cursor::new(encoded);
    let (mut code, mut place, mut bias, mut damping) = (0x80, 0, 72, 700);
    while !input.rest().is_empty() {
        let delta = variable_number(&mut input, bias)?;
        let places = u64::try_from(letters.len()).ok()? + 1;
        code += (place + delta) / places;
        place = (place + delta) % places;
        // ASCII that a symbol cannot hold, such as a space, is moved to the surrogates.
        let unmoved = if (0xd800..0xd880).contains(&code) {
            code - 0xd800
        } else {
            code
        };
        letters.insert(
            usize::try_from(place).ok()?,
            char::from_u32(u32::try_from(unmoved).ok()?)?,
        );
        place += 1;
        bias = next_bias(delta / damping, places);
        damping = 2;
    }
    Some(letters.into_iter().collect())
}

fn variable_number(input: &mut Cursor<'_>, bias: u64) -> Option<u64> {
    let (mut number, mut weight) = (0, 1);
    // More digits than this would be past the last code point.
    for position in 1..=10_u64 {
        let digit = u64::from(match input.letter()? {
            letter @ b'a'..=b'z' => letter - b'a',
            letter @ b'A'..=b'J' => letter - b'A' + 26,
            _ => return None,
        });
        number += digit * weight;
        let threshold = (36 * position).saturating_sub(bias).clamp(1, 26);
        if digit < threshold {
            return Some(number);
        }
        weight *= 36 - threshold;
    }
    None
}

fn next_bias(damped: u64, places: u64) -> u64 {
    let (mut delta, mut bias) = (damped + damped / places, 0);
    while delta > 455 {
        delta /= 35;
        bias += 36;
    }
    bias + 36 * delta / (delta + 38)
}
