//! Applies each operator of a Swift name in turn, which turns operands on a stack into text.

use super::codes;
use super::identifier::Words;
use super::parser::Parser;
use super::stack::{Kind, Stack};
use crate::cursor::Cursor;

pub(super) fn apply(operators: &str) -> Option<String> {
    let mut parser = Parser {
        input: Cursor::new(operators),
        words: Words::default(),
        stack: Stack::default(),
    };
    while !parser.input.rest().is_empty() {
        parser.operator()?;
    }
    parser.stack.into_name()
}

impl Parser<'_> {
    fn operator(&mut self) -> Option<()> {
        let Self {
            input,
            words,
            stack,
        } = self;
        if input.at_digit() {
            return stack.push_remembered(Kind::Identifier, &words.identifier(input)?);
        }
        let (kind, text) = if let Some(words) = input.lookup(codes::TYPE_PREFIXES) {
            (Kind::OtherType, format!("{words}{}", stack.pop_type()?))
        } else if let Some(suffix) = input.lookup(codes::TYPE_SUFFIXES) {
            (Kind::OtherType, format!("{}{suffix}", stack.pop_type()?))
        } else if let Some(member) = input.lookup(codes::SPECIAL_MEMBERS) {
            (Kind::Entity, stack.pop_member(member)?)
        } else if let Some(what) = input.lookup(codes::OF_ENTITY) {
            (Kind::Entity, format!("{what}{}", stack.pop(Kind::Entity)?))
        } else if let Some(what) = input.lookup(codes::OF_TYPE) {
            stack.skip(Kind::Signature);
            (Kind::Entity, format!("{what}{}", stack.pop_type()?))
        } else if let Some(what) = input.lookup(codes::OF_PROTOCOL) {
            (Kind::Entity, format!("{what}{}", stack.pop_protocol()?))
        } else if let Some(what) = input.lookup(codes::OF_CONFORMANCE) {
            (Kind::Entity, format!("{what}{}", stack.pop_conformance()?))
        } else {
            return self.structural_operator();
        };
        stack.push(kind, &text)
    }

    fn structural_operator(&mut self) -> Option<()> {
        let stack = &mut self.stack;
        let (kind, text) = match self.input.letter()? {
            b'A' => return self.substitutions(),
            b'S' => return self.standard_type(),
            b'G' => return self.bound_generic(),
            b'Q' => return self.dependent_type(),
            b'R' => return self.requirement(),
            b'T' => return self.thunk(),
            b'C' | b'O' | b'P' | b'V' | b'a' => {
                let name = stack.pop_name()?;
                let name = stack.pop_member(&name)?;
                return stack.push_remembered(Kind::Nominal, &name);
            }
            b'E' => {
                stack.skip(Kind::Signature);
                stack.pop_module()?;
                (Kind::Nominal, stack.pop(Kind::Nominal)?.to_string())
            }
            b'F' => {
                stack.skip(Kind::Signature);
                let (kind, _) = stack.pop_function_type()?;
                stack.skip_labels(kind)?;
                let name = stack.pop_name()?;
                (Kind::Entity, stack.pop_member(&name)?)
            }
            b'v' => {
                stack.skip_declared_type()?;
                let name = stack.pop_name()?;
                (Kind::Entity, self.accessor(&name)?)
            }
            b'i' => {
                stack.skip(Kind::PrivateFile);
                stack.skip_declared_type()?;
                (Kind::Entity, self.accessor("subscript")?)
            }
            b'f' => (Kind::Entity, self.unnamed_function()?),
            b'W' => (Kind::Entity, self.witness()?),
            b'L' => self.local_name()?,
            b'o' => (Kind::DeclaredName, self.operator_name()?),
            b's' => (Kind::Module, "Swift".to_owned()),
            b'B' => (Kind::OtherType, self.builtin_type()?),
            b'I' => (Kind::OtherType, self.lowered_function_type()?),
            b'X' => self.special_type()?,
            b'c' => stack.pop_function_type()?,
            b't' => self.tuple()?,
            b'p' => (Kind::OtherType, self.existential(None)?),
            b'x' => (Kind::OtherType, "A".to_owned()),
            b'q' => (Kind::OtherType, self.generic_parameter()?),
            b'$' => {
                let sign = if self.input.eat("n") { "-" } else { "" };
                (Kind::OtherType, format!("{sign}{}", self.input.index()?))
            }
            b'u' => {
                stack.pop(Kind::Signature)?;
                let generic = stack.pop_if(Kind::is_type)?;
                return stack.push_copies(&generic, 1);
            }
            letter => (self.unprinted(letter)?, String::new()),
        };
        self.stack.push(kind, &text)
    }

    /// Operators whose results only keep the stack in order.
    fn unprinted(&mut self, letter: u8) -> Option<Kind> {
        Some(match letter {
            b'_' => Kind::FirstElement,
            b'y' => Kind::EmptyList,
            b'd' => Kind::Variadic,
            b'K' => Kind::Effect,
            b'Y' => {
                match self.input.letter()? {
                    b'a' | b'A' | b'b' | b'C' | b'T' => {}
                    b'c' | b'K' => drop(self.stack.pop_type()?),
                    b'j' if self.input.eat_any("dflr") => {}
                    _ => return None,
                }
                Kind::Effect
            }
            b'l' | b'r' => {
                // The number of generic parameters at each depth.
                while letter == b'r' && !self.input.eat("l") {
                    if !self.input.eat("z") {
                        self.input.index()?;
                    }
                }
                while self.stack.skip(Kind::Requirement) {}
                Kind::Signature
            }
            b'g' => {
                self.input.index()?;
                self.stack.pop(Kind::Conformance)?;
                Kind::Retroactive
            }
            b'H' => self.conformance()?,
            _ => return None,
        })
    }

    /// Each letter is an index, of which the last is a capital, and may have a count before it.
    fn substitutions(&mut self) -> Option<()> {
        loop {
            let count = if self.input.at_digit() {
                Some(self.input.number()?)
            } else {
                None
            };
            let letter = self.input.letter()?;
            if letter == b'_' {
                return self
                    .stack
                    .substitute(count.map_or(26, |index| index + 27), 1);
            }
            let index = letter
                .is_ascii_alphabetic()
                .then(|| letter.to_ascii_lowercase() - b'a')?;
            self.stack.substitute(index.into(), count.unwrap_or(1))?;
            if letter.is_ascii_uppercase() {
                return Some(());
            }
        }
    }
}
