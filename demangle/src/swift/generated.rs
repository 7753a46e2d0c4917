//! The operators for what the Swift compiler makes: thunks, specializations and witnesses.

use super::codes;
use super::parser::Parser;
use super::stack::{Kind, Stack};

impl Parser<'_> {
    pub(super) fn thunk(&mut self) -> Option<()> {
        let Self { input, stack, .. } = self;
        let text = match input.letter()? {
            // Specializations and the parts of an `async` function count as the function, as clones
            // do in C++.
            letter @ (b'B' | b'f' | b'G' | b'g' | b'i' | b'P' | b'p' | b's' | b't') => {
                self.specialization_details(letter)?;
                return self.stack.keep_first_entity();
            }
            b'Q' | b'Y' => {
                input.index()?;
                return stack.keep_first_entity();
            }
            b'W' => {
                let requirement = stack.pop(Kind::Entity)?;
                let conformance = stack.pop_conformance()?;
                let (conforming, _) = conformance.rsplit_once(" : ")?;
                format!("protocol witness for {requirement} in conformance {conforming}")
            }
            b'V' => format!(
                "vtable thunk for {} dispatching to {}",
                stack.pop(Kind::Entity)?,
                stack.pop(Kind::Entity)?
            ),
            letter @ (b'R' | b'r' | b'y') => {
                stack.skip(Kind::Signature);
                if letter == b'y' {
                    stack.pop_type()?;
                }
                stack.pop_type()?;
                format!("thunk for {}", stack.pop_type()?)
            }
            letter @ (b'K' | b'k') => {
                input.eat("q");
                while stack.pop_type().is_some() {}
                stack.skip(Kind::Signature);
                let what = if letter == b'K' { "getter" } else { "setter" };
                format!("key path {what} for {}", stack.pop(Kind::Entity)?)
            }
            b'J' => {
                let what = input.lookup(codes::DERIVATIVES)?;
                // Which parameters, and then which results, are differentiated.
                for end in ["p", "r"] {
                    input.take_while(|flag| b"SU".contains(flag));
                    input.expect(end)?;
                }
                stack.skip(Kind::Signature);
                format!("{what}{}", stack.pop(Kind::Entity)?)
            }
            b'v' => format!(
                "outlined variable #{} of {}",
                input.index()?,
                stack.pop(Kind::Entity)?
            ),
            b'l' => format!(
                "associated type descriptor for {}",
                stack.pop_associated_type()?
            ),
            b'b' => {
                let base = stack.pop_protocol()?;
                format!(
                    "base conformance descriptor for {}: {base}",
                    stack.pop_type()?
                )
            }
            letter @ (b'n' | b'N') => {
                let what = if letter == b'n' {
                    "associated conformance descriptor"
                } else {
                    "default associated conformance accessor"
                };
                let protocol = stack.pop_protocol()?;
                let path = stack.pop_list(Stack::pop_associated_type)?.join(".");
                format!("{what} for {}.{path}: {protocol}", stack.pop_type()?)
            }
            _ => return None,
        };
        stack.push(Kind::Entity, &text)
    }

    /// Passes a specialization's flags, the number of the pass that made it, and its changes.
    fn specialization_details(&mut self, letter: u8) -> Option<()> {
        let input = &mut self.input;
        // The arguments that were dropped come before the real letter.
        if letter == b't' {
            input.take_while(|code| code.is_ascii_digit() || *code == b't');
            input.eat_any("BGg").then_some(())?;
        }
        input.take_while(|flag| b"mqar".contains(flag));
        input.eat_any("0123456789").then_some(())?;
        if letter == b'f' {
            input.take_while(u8::is_ascii_alphanumeric);
            input.expect("_")?;
            input.letter()?;
            input.take_while(|change| b"DGOX".contains(change));
        }
        Some(())
    }

    pub(super) fn witness(&mut self) -> Option<String> {
        let Self { input, stack, .. } = self;
        Some(match input.letter()? {
            letter @ (b'l' | b'L') => {
                let what = if letter == b'l' {
                    "accessor"
                } else {
                    "cache variable"
                };
                let conformance = stack.pop_conformance()?;
                format!(
                    "lazy protocol witness table {what} for type {} and conformance {conformance}",
                    stack.pop_type()?
                )
            }
            b'b' => format!(
                "base witness table accessor for {} in {}",
                stack.pop_type()?,
                stack.pop_conformance()?
            ),
            b't' => format!(
                "associated type metadata accessor for {} in {}",
                stack.pop_name()?,
                stack.pop_conformance()?
            ),
            b'T' => {
                let protocol = stack.pop_type()?;
                let path = stack.pop_list(Stack::pop_associated_type)?.join(".");
                format!(
                    "associated type witness table accessor for {path} : {protocol} in {}",
                    stack.pop_conformance()?
                )
            }
            b'O' => {
                let what = input.lookup(&[("i", "tag store"), ("j", "project data for load")])?;
                input.index()?;
                stack.skip(Kind::Signature);
                format!("outlined enum {what} of {}", stack.pop_type()?)
            }
            letter @ (b'Z' | b'z') => {
                let mut names = Vec::new();
                while stack.skip(Kind::FirstElement) {
                    names.push(stack.pop_name()?);
                }
                names.reverse();
                let what = if letter == b'Z' { "function" } else { "token" };
                format!(
                    "one-time initialization {what} for {}",
                    stack.pop_member(&names.join(", "))?
                )
            }
            _ => return None,
        })
    }
}
