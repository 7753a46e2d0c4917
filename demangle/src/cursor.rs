//! Reads a mangled name from left to right.

const MAX_DIGITS: usize = 18;

#[derive(Clone, Copy)]
pub(crate) struct Cursor<'a>(&'a str);

impl<'a> Cursor<'a> {
    pub(crate) fn new(text: &'a str) -> Self {
        Self(text)
    }

    pub(crate) fn rest(self) -> &'a str {
        self.0
    }

    pub(crate) fn peek(self) -> Option<u8> {
        self.0.bytes().next()
    }

    pub(crate) fn at(self, prefix: &str) -> bool {
        self.0.starts_with(prefix)
    }

    /// Whether the next character is one of `letters`.
    pub(crate) fn at_any(self, letters: &str) -> bool {
        self.peek()
            .is_some_and(|next| letters.as_bytes().contains(&next))
    }

    pub(crate) fn at_digit(self) -> bool {
        self.peek().is_some_and(|next| next.is_ascii_digit())
    }

    pub(crate) fn take(&mut self, len: usize) -> Option<&'a str> {
        let (taken, rest) = self.0.split_at_checked(len)?;
        self.0 = rest;
        Some(taken)
    }

    /// The next character, if it is ASCII.
    pub(crate) fn letter(&mut self) -> Option<u8> {
        self.take(1)?.bytes().next()
    }

    pub(crate) fn eat(&mut self, prefix: &str) -> bool {
        self.expect(prefix).is_some()
    }

    /// Passes the next character if it is one of `letters`.
    pub(crate) fn eat_any(&mut self, letters: &str) -> bool {
        self.at_any(letters) && self.letter().is_some()
    }

    pub(crate) fn expect(&mut self, prefix: &str) -> Option<()> {
        self.0 = self.0.strip_prefix(prefix)?;
        Some(())
    }

    /// Passes the first of the table's codes that comes next, and gives its meaning.
    pub(crate) fn lookup<T: Copy>(&mut self, table: &[(&str, T)]) -> Option<T> {
        let next = self.peek();
        let &(_, meaning) = table
            .iter()
            .find(|(code, _)| code.bytes().next() == next && self.eat(code))?;
        Some(meaning)
    }

    pub(crate) fn take_while(&mut self, wanted: impl Fn(&u8) -> bool) -> &'a str {
        let len = self.0.bytes().take_while(wanted).count();
        self.take(len).unwrap_or_default()
    }

    pub(crate) fn digits(&mut self) -> &'a str {
        self.take_while(u8::is_ascii_digit)
    }

    /// A decimal number, small enough that adding to it cannot overflow.
    pub(crate) fn number(&mut self) -> Option<usize> {
        let len = self
            .0
            .bytes()
            .take(MAX_DIGITS + 1)
            .take_while(u8::is_ascii_digit)
            .count();
        self.take(len).filter(|_| len <= MAX_DIGITS)?.parse().ok()
    }

    /// `_` is 0, `0_` is 1, `1_` is 2, and so on.
    pub(crate) fn index(&mut self) -> Option<usize> {
        let index = if self.at("_") { 0 } else { self.number()? + 1 };
        self.expect("_").map(|()| index)
    }

    /// Text that follows its length in bytes, which is not zero.
    pub(crate) fn counted(&mut self) -> Option<&'a str> {
        let len = self.number().filter(|&len| len > 0)?;
        self.take(len)
    }
}
