//! The grammar of a whole C++ symbol: a function, a variable, or what the compiler makes for one.

use super::codes;
use super::parser::{Dialect, Parser};
use super::tree::Part::{Number, Text};
use super::tree::{self, Node, Part, Qualifiers, Signature, Tree};
use crate::limits::Recursive;

/// Parses what follows `_Z`.
pub(super) fn parse(encoding: &str, dialect: Dialect) -> Option<Tree<'_>> {
    let mut parser = Parser::new(encoding, dialect);
    let root = parser.symbol()?;
    // A suffix marks a clone, such as `.isra.0`, or a part of a coroutine, such as `.resume`.
    let whole = parser.input.rest().is_empty() || parser.input.at(".");
    whole.then_some(Tree {
        nodes: parser.nodes,
        root,
    })
}

impl<'a> Parser<'a> {
    /// An encoding, of which a function's signature is checked and left out.
    fn symbol(&mut self) -> Option<Part<'a>> {
        if self.input.at_any("TG") {
            return self.descend(Self::special_name);
        }
        let (name, qualifiers) = self.name()?;
        self.signature(name, qualifiers)?;
        // `&` and `&&` stay in the name. A local name prints all of its qualifiers itself.
        let is_local = matches!(tree::node(&self.nodes, name), Some(Node::Local { .. }));
        let kept = Qualifiers {
            reference: qualifiers.reference,
            ..Qualifiers::default()
        };
        Some(if is_local {
            name
        } else {
            self.add(Node::Qualified(name, kept))
        })
    }

    /// An encoding inside another, where the signature tells overloads apart.
    pub(super) fn encoding(&mut self) -> Option<Part<'a>> {
        if self.input.at_any("TG") {
            return self.descend(Self::special_name);
        }
        let (name, qualifiers) = self.name()?;
        Some(match self.signature(name, qualifiers)? {
            Some(signature) => self.add(Node::Function { name, signature }),
            None => name,
        })
    }

    /// The inner value is absent for a variable.
    fn signature(
        &mut self,
        name: Part<'a>,
        qualifiers: Qualifiers,
    ) -> Option<Option<Signature<'a>>> {
        if self.at_end_of_parameters() {
            return Some(None);
        }
        if self.input.eat("Ua9enable_ifI") {
            self.until("E", Self::template_argument)?;
        }
        let (last, arguments) = tree::last_component(&self.nodes, name);
        let implied_result = matches!(
            tree::node(&self.nodes, last),
            Some(Node::Structor { .. } | Node::Conversion(_))
        );
        if arguments.is_some() && !implied_result {
            self.type_()?;
        }
        let parameters = self.parameters()?;
        self.requires_clause()?;
        Some(Some(Signature {
            parameters,
            qualifiers,
        }))
    }

    fn at_end_of_parameters(&self) -> bool {
        let input = self.input;
        input.rest().is_empty() || input.at_any("EQ.") || input.at("RE") || input.at("OE")
    }

    pub(super) fn parameters(&mut self) -> Option<Vec<Part<'a>>> {
        let mut parameters = Vec::new();
        while !self.at_end_of_parameters() {
            parameters.push(self.type_()?);
        }
        if let [Text("void")] = parameters[..] {
            parameters.clear();
        }
        Some(parameters)
    }

    /// A constraint is not printed, but later substitutions count what is in it.
    pub(super) fn requires_clause(&mut self) -> Option<()> {
        if self.input.eat("Q") {
            self.expression()?;
        }
        Some(())
    }

    fn special_name(&mut self) -> Option<Part<'a>> {
        if let Some((before, after)) = self.input.lookup(codes::TYPE_DATA) {
            return self.between(before, Self::type_, after);
        }
        if let Some(before) = self.input.lookup(codes::VARIABLE_HELPERS) {
            return self.between(before, Self::plain_name, "");
        }
        if let Some(before) = self.input.lookup(codes::FUNCTION_COPIES) {
            return self.between(before, Self::symbol, "");
        }
        if self.input.at("Th") || self.input.at("Tv") {
            self.input.expect("T")?;
            return self.thunk(1);
        }
        match self.input.take(2)? {
            "Tc" => self.thunk(2),
            "TA" => self.between(
                "template parameter object for ",
                Self::template_argument,
                "",
            ),
            "TC" => {
                let derived = self.type_()?;
                self.input.index()?;
                let base = self.type_()?;
                Some(self.run(&[
                    Text("construction vtable for "),
                    base,
                    Text("-in-"),
                    derived,
                ]))
            }
            "GR" => {
                let name = self.plain_name()?;
                let number = Number(self.sequence_number()?);
                Some(self.run(&[Text("reference temporary #"), number, Text(" for "), name]))
            }
            "GI" => {
                let module = self.module(None)??;
                Some(self.run(&[Text("initializer for module "), module]))
            }
            _ => None,
        }
    }

    fn thunk(&mut self, offsets: usize) -> Option<Part<'a>> {
        let mut parts = vec![Text("{virtual override thunk(")];
        for _ in 0..offsets {
            match self.input.letter()? {
                b'h' => parts.push(Text("{offset(")),
                b'v' => parts.extend([Text("{virtual offset("), self.offset()?, Text(", ")]),
                _ => return None,
            }
            parts.extend([self.offset()?, Text(")}, ")]);
        }
        parts.extend([self.symbol()?, Text(")}")]);
        Some(self.add(Node::Run(parts)))
    }

    fn offset(&mut self) -> Option<Part<'a>> {
        let sign = self.sign();
        let size = Number(self.input.number()?);
        self.input.expect("_")?;
        Some(self.run(&[sign, size]))
    }

    pub(super) fn sign(&mut self) -> Part<'a> {
        Text(if self.input.eat("n") { "-" } else { "" })
    }
}
