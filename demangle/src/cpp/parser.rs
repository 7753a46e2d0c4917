//! The state that all of the C++ grammar shares, and the means to build a tree.

use super::tree::Part::Text;
use super::tree::{self, Node, Part, Qualifiers};
use crate::cursor::Cursor;
use crate::limits::{Budget, Recursive};

/// The compilers differ on `A::b` in an expression, and a name does not say which made it.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Dialect {
    /// The scope is a series of names, to which no substitution refers.
    Clang,
    /// The scope is a type like any other.
    Gcc,
}

pub(super) struct Parser<'a> {
    pub(super) input: Cursor<'a>,
    pub(super) dialect: Dialect,
    pub(super) nodes: Vec<Node<'a>>,
    pub(super) substitutions: Vec<Part<'a>>,
    /// In `operator T<int>`, the arguments are the operator's and not those of `T`.
    pub(super) in_conversion: bool,
    budget: Budget,
}

impl Recursive for Parser<'_> {
    fn budget(&mut self) -> &mut Budget {
        &mut self.budget
    }
}

impl<'a> Parser<'a> {
    pub(super) fn new(encoding: &'a str, dialect: Dialect) -> Self {
        Self {
            input: Cursor::new(encoding),
            dialect,
            nodes: Vec::new(),
            substitutions: Vec::new(),
            in_conversion: false,
            budget: Budget::default(),
        }
    }

    pub(super) fn add(&mut self, node: Node<'a>) -> Part<'a> {
        self.nodes.push(node);
        Part::Node(self.nodes.len() - 1)
    }

    pub(super) fn run(&mut self, parts: &[Part<'a>]) -> Part<'a> {
        self.add(Node::Run(parts.to_vec()))
    }

    /// Reads one thing, and puts text around it.
    pub(super) fn between(
        &mut self,
        before: &'a str,
        read: impl FnOnce(&mut Self) -> Option<Part<'a>>,
        after: &'a str,
    ) -> Option<Part<'a>> {
        let part = read(self)?;
        Some(self.run(&[Text(before), part, Text(after)]))
    }

    pub(super) fn within(&mut self, scope: Option<Part<'a>>, name: Part<'a>) -> Part<'a> {
        scope.map_or(name, |scope| self.add(Node::Nested { scope, name }))
    }

    pub(super) fn remember(&mut self, part: Part<'a>) -> Part<'a> {
        self.substitutions.push(part);
        part
    }

    pub(super) fn until<T>(
        &mut self,
        end: &str,
        read: fn(&mut Self) -> Option<T>,
    ) -> Option<Vec<T>> {
        let mut items = Vec::new();
        while !self.input.eat(end) {
            items.push(read(self)?);
        }
        Some(items)
    }

    pub(super) fn list(
        &mut self,
        end: &str,
        read: fn(&mut Self) -> Option<Part<'a>>,
    ) -> Option<Part<'a>> {
        let items = self.until(end, read)?;
        Some(self.add(Node::List(items)))
    }

    pub(super) fn is_module(&self, part: Part<'a>) -> bool {
        matches!(tree::node(&self.nodes, part), Some(Node::Module(_)))
    }
}

pub(super) fn cv_qualifiers(input: &mut Cursor<'_>) -> Qualifiers {
    Qualifiers {
        restrict: input.eat("r"),
        volatile: input.eat("V"),
        constant: input.eat("K"),
        reference: None,
    }
}
