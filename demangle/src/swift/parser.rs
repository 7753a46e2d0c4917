//! The state that all of Swift's operators share.

use super::identifier::Words;
use super::stack::Stack;
use crate::cursor::Cursor;

pub(super) struct Parser<'a> {
    pub(super) input: Cursor<'a>,
    pub(super) words: Words<'a>,
    pub(super) stack: Stack,
}
