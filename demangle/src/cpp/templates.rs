//! The grammar of C++ template arguments and parameters.

use super::parser::Parser;
use super::tree::Part::Text;
use super::tree::{Declaration, Node, Part};
use crate::limits::Recursive;

impl<'a> Parser<'a> {
    /// Gives `name` its template arguments, if they come next.
    pub(super) fn with_arguments(&mut self, name: Part<'a>) -> Option<Part<'a>> {
        if !self.input.eat("I") {
            return Some(name);
        }
        let outer = std::mem::take(&mut self.in_conversion);
        let mut arguments = Vec::new();
        while !self.input.eat("E") {
            arguments.push(self.template_argument()?);
            self.requires_clause()?;
        }
        self.in_conversion = outer;
        Some(self.add(Node::Template { name, arguments }))
    }

    pub(super) fn template_argument(&mut self) -> Option<Part<'a>> {
        self.descend(|this| {
            if this.at_declaration() {
                this.declaration()?;
            }
            if this.input.eat("X") {
                let value = this.expression()?;
                this.input.expect("E").map(|()| value)
            } else if this.input.eat_any("JI") {
                let arguments = this.until("E", Self::template_argument)?;
                Some(this.add(Node::Pack(arguments)))
            } else if this.input.eat("L") {
                this.literal()
            } else {
                this.type_()
            }
        })
    }

    pub(super) fn template_parameter(&mut self) -> Option<Part<'a>> {
        self.input.expect("T")?;
        // Levels occur in constraints and lambdas, where the position is all that is printed.
        if self.input.eat("L") {
            self.input.index()?;
        }
        let index = self.input.index()?;
        Some(self.add(Node::Parameter(index)))
    }

    pub(super) fn at_declaration(&self) -> bool {
        let mut ahead = self.input;
        ahead.eat("T") && ahead.at_any("ykntp")
    }

    pub(super) fn declaration(&mut self) -> Option<Declaration<'a>> {
        self.descend(|this| {
            let (kind, stem) = match this.input.take(2)? {
                "Ty" => (Text("typename"), "$T"),
                "Tk" => (this.plain_name()?, "$T"),
                "Tn" => (this.type_()?, "$N"),
                "Tt" => {
                    let inner = this.list("E", |this| {
                        let kind = this.declaration()?.kind;
                        this.requires_clause().map(|()| kind)
                    })?;
                    (
                        this.run(&[Text("template<"), inner, Text("> class")]),
                        "$TT",
                    )
                }
                "Tp" => {
                    let Declaration { kind, stem } = this.declaration()?;
                    (this.run(&[kind, Text("...")]), stem)
                }
                _ => return None,
            };
            Some(Declaration { kind, stem })
        })
    }
}
