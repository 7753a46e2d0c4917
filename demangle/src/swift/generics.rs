//! The operators for Swift's generic parameters, requirements and conformances.

use super::parser::Parser;
use super::stack::{Kind, Stack};

impl Parser<'_> {
    /// The source's names are not mangled, so a letter gives the position and a number the depth.
    pub(super) fn generic_parameter(&mut self) -> Option<String> {
        if let Some(name) = self.input.lookup(&[("z", "A"), ("s", "Self")]) {
            return Some(name.to_owned());
        }
        let (depth, index) = if self.input.eat("d") {
            ((self.input.index()? + 1).to_string(), self.input.index()?)
        } else {
            (String::new(), self.input.index()? + 1)
        };
        Some(format!("{}{depth}", ('A'..='Z').nth(index)?))
    }

    pub(super) fn dependent_type(&mut self) -> Option<()> {
        let stack = &mut self.stack;
        let (kind, text) = match self.input.letter()? {
            letter @ (b'x' | b'X') => return self.associated_type(None, letter == b'X'),
            letter @ (b'z' | b'Z') => {
                return self.associated_type(Some("A".to_owned()), letter == b'Z');
            }
            letter @ (b'y' | b'Y') => {
                let base = self.generic_parameter()?;
                return self.associated_type(Some(base), letter == b'Y');
            }
            b'a' => return self.associated_type(None, false),
            b'o' => {
                self.input.index()?;
                stack.pop_generic_arguments()?;
                let opaque = stack.pop(Kind::Entity)?;
                return stack.push_remembered(Kind::OtherType, &opaque);
            }
            b'O' => (
                Kind::Entity,
                format!("<<opaque return type of {}>>", stack.pop_context()?),
            ),
            b'r' => (Kind::OtherType, "some".to_owned()),
            b'R' => self
                .input
                .index()
                .map(|_| (Kind::OtherType, "some".to_owned()))?,
            b'p' => {
                stack.pop_type()?;
                (Kind::OtherType, format!("repeat {}", stack.pop_type()?))
            }
            b'e' => {
                self.input.index()?;
                (Kind::OtherType, format!("each {}", stack.pop_type()?))
            }
            b'P' => (
                Kind::OtherType,
                format!("Pack{{{}}}", stack.pop_list(Stack::pop_type)?.join(", ")),
            ),
            _ => return None,
        };
        stack.push(kind, &text)
    }

    /// Without a `base`, that is on the stack.
    fn associated_type(&mut self, base: Option<String>, is_path: bool) -> Option<()> {
        let stack = &mut self.stack;
        let path = if is_path {
            stack.pop_list(Stack::pop_associated_type)?.join(".")
        } else {
            stack.pop_associated_type()?.to_string()
        };
        let base = base.or_else(|| Some(stack.pop_type()?.to_string()))?;
        stack.push_remembered(Kind::OtherType, &format!("{base}.{path}"))
    }

    /// One letter gives both what is constrained and how. Without it, a parameter conforms.
    pub(super) fn requirement(&mut self) -> Option<()> {
        let letter = if self.input.at_any("bBcChiIlLmMpPQsStTvV") {
            self.input.letter()
        } else {
            None
        };
        if let Some(b'i' | b'I') = letter {
            self.input.index()?;
        }
        match letter {
            Some(b'B' | b'I' | b'L' | b'Q' | b'S') => drop(self.stack.pop_type()?),
            Some(letter @ (b'c' | b'm' | b'p' | b't' | b'C' | b'M' | b'P' | b'T')) => {
                let base = self.generic_parameter()?;
                self.associated_type(Some(base), letter.is_ascii_uppercase())?;
                self.stack.pop_type()?;
            }
            _ => drop(self.generic_parameter()?),
        }
        match letter {
            None | Some(b'p' | b'P' | b'Q') => drop(self.stack.pop_protocol()?),
            Some(b'i' | b'I' | b'v') => {}
            Some(b'l' | b'L' | b'm' | b'M') => {
                let sizes = match self.input.letter()? {
                    b'E' | b'M' => 2,
                    b'e' | b'm' | b'S' => 1,
                    _ => 0,
                };
                (0..sizes).try_for_each(|_| self.input.index().map(drop))?;
            }
            Some(_) => drop(self.stack.pop_type()?),
        }
        self.stack.push(Kind::Requirement, "")
    }

    pub(super) fn conformance(&mut self) -> Option<Kind> {
        let Self { input, stack, .. } = self;
        let letter = input.letter()?;
        match letter {
            b'P' | b'p' => return stack.pop_protocol().map(|_| Kind::ConformedProtocol),
            b'X' => drop(stack.pop_list(|stack| stack.pop(Kind::Conformance))?),
            b'C' => {
                stack.pop_list(|stack| stack.pop(Kind::Conformance))?;
                if !stack.skip(Kind::ConformedProtocol) {
                    stack.pop_module()?;
                    stack.pop_protocol()?;
                }
            }
            b'A' | b'D' | b'I' => {
                input.index()?;
                stack.pop_protocol()?;
            }
            b'O' => {}
            _ => return None,
        }
        if b"ACDO".contains(&letter) {
            stack.pop_type()?;
        }
        if b"AIO".contains(&letter) {
            stack.pop(Kind::Conformance)?;
        }
        Some(Kind::Conformance)
    }
}
