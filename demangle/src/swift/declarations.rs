//! The operators that name Swift's accessors, closures, initializers and local declarations.

use super::codes;
use super::parser::Parser;
use super::stack::Kind;
use crate::cursor::Cursor;

impl Parser<'_> {
    pub(super) fn accessor(&mut self, storage: &str) -> Option<String> {
        let accessor = self.input.lookup(codes::ACCESSORS)?;
        self.stack.pop_member(&format!("{storage}{accessor}"))
    }

    pub(super) fn unnamed_function(&mut self) -> Option<String> {
        let Self { input, stack, .. } = self;
        if let Some(what) = input.lookup(&[("U", "closure"), ("u", "implicit closure")]) {
            stack.pop_type()?;
            return stack.pop_member(&format!("{what} #{}", input.index()? + 1));
        }
        if input.eat("A") {
            return Some(format!(
                "default argument {} of {}",
                input.index()?,
                stack.pop_context()?
            ));
        }
        // `C` allocates and then calls `c`, and both are `init` in the source.
        input.eat_any("Cc").then_some(())?;
        stack.skip(Kind::PrivateFile);
        stack.skip_declared_type()?;
        stack.pop_member("init")
    }

    pub(super) fn local_name(&mut self) -> Option<(Kind, String)> {
        let Self { input, stack, .. } = self;
        Some(if input.eat("l") {
            (Kind::PrivateFile, stack.pop(Kind::Identifier)?.to_string())
        } else if input.eat("L") {
            stack.pop(Kind::Identifier)?;
            (Kind::DeclaredName, stack.pop_name()?.to_string())
        } else {
            (
                Kind::DeclaredName,
                format!("{} #{}", stack.pop_name()?, input.index()? + 1),
            )
        })
    }

    pub(super) fn operator_name(&mut self) -> Option<String> {
        let mut name = String::new();
        for letter in self.stack.pop(Kind::Identifier)?.chars() {
            let mut bytes = [0; 4];
            let text = letter.encode_utf8(&mut bytes);
            name += if letter.is_ascii() {
                Cursor::new(text).lookup(codes::OPERATOR_SIGNS)?
            } else {
                text
            };
        }
        Some(
            name + self
                .input
                .lookup(&[("i", " infix"), ("p", " prefix"), ("P", " postfix")])?,
        )
    }
}
