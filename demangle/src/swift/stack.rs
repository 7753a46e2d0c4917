//! The operands of Swift's mangling, in which each operator follows what it applies to.

use std::rc::Rc;

use crate::limits::MAX_TEXT;

/// All the text and all the items that one name may make.
const MAX_BYTES: usize = 16 * MAX_TEXT;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Identifier,
    /// The name of an operator, or of something local or private.
    DeclaredName,
    /// The file of a private initializer or subscript.
    PrivateFile,
    Module,
    /// A class, struct, enum, protocol or alias, or an extension of one.
    Nominal,
    /// With the number of its elements.
    Tuple(usize),
    /// With the number of its parameters.
    FunctionType(usize),
    OtherType,
    /// A declaration other than a type, or something that the compiler made.
    Entity,
    /// `async`, `throws` and the like.
    Effect,
    Requirement,
    Signature,
    /// A conformance inside a type, or the protocol of one.
    Conformance,
    ConformedProtocol,
    Retroactive,
    EmptyList,
    /// Follows the first element of a list, and stands for a missing label.
    FirstElement,
    Variadic,
}

impl Kind {
    pub(super) fn is_type(self) -> bool {
        matches!(
            self,
            Self::Nominal | Self::Tuple(_) | Self::FunctionType(_) | Self::OtherType
        )
    }
}

#[derive(Clone)]
pub(super) struct Item {
    pub(super) kind: Kind,
    pub(super) text: Rc<str>,
}

#[derive(Default)]
pub(super) struct Stack {
    items: Vec<Item>,
    substitutions: Vec<Item>,
    bytes: usize,
}

impl Stack {
    pub(super) fn push(&mut self, kind: Kind, text: &str) -> Option<()> {
        self.push_copies(
            &Item {
                kind,
                text: text.into(),
            },
            1,
        )
    }

    /// Each copy is charged in full, because an operator may then print them all.
    pub(super) fn push_copies(&mut self, item: &Item, copies: usize) -> Option<()> {
        let cost = (size_of::<Item>() + item.text.len()).checked_mul(copies)?;
        self.bytes = self
            .bytes
            .checked_add(cost)
            .filter(|&bytes| bytes <= MAX_BYTES)?;
        self.items
            .extend(std::iter::repeat_n(item, copies).cloned());
        Some(())
    }

    /// Pushes an item to which a substitution can then refer.
    pub(super) fn push_remembered(&mut self, kind: Kind, text: &str) -> Option<()> {
        self.push(kind, text)?;
        self.substitutions.extend(self.items.last().cloned());
        Some(())
    }

    pub(super) fn substitute(&mut self, index: usize, copies: usize) -> Option<()> {
        self.push_copies(&self.substitutions.get(index)?.clone(), copies)
    }

    pub(super) fn pop_if(&mut self, wanted: impl Fn(Kind) -> bool) -> Option<Item> {
        self.items.pop_if(|item| wanted(item.kind))
    }

    pub(super) fn pop(&mut self, kind: Kind) -> Option<Rc<str>> {
        Some(self.pop_if(|top| top == kind)?.text)
    }

    /// Drops the top item if it is of this kind.
    pub(super) fn skip(&mut self, kind: Kind) -> bool {
        self.pop(kind).is_some()
    }

    pub(super) fn pop_type(&mut self) -> Option<Rc<str>> {
        Some(self.pop_if(Kind::is_type)?.text)
    }

    pub(super) fn pop_name(&mut self) -> Option<Rc<str>> {
        self.pop(Kind::Identifier)
            .or_else(|| self.pop(Kind::DeclaredName))
    }

    pub(super) fn pop_module(&mut self) -> Option<Rc<str>> {
        self.pop(Kind::Identifier)
            .or_else(|| self.pop(Kind::Module))
    }

    pub(super) fn pop_context(&mut self) -> Option<Rc<str>> {
        self.pop_module()
            .or_else(|| self.pop(Kind::Nominal))
            .or_else(|| self.pop(Kind::Entity))
    }

    /// Pops a context, and names a member of it. What is local reads `member in context`.
    pub(super) fn pop_member(&mut self, member: &str) -> Option<String> {
        if let Some(entity) = self.pop(Kind::Entity) {
            return Some(format!("{member} in {entity}"));
        }
        let context = self.pop_context()?;
        Some(if member.contains(" #") || context.contains(" #") {
            format!("{member} in {context}")
        } else {
            format!("{context}.{member}")
        })
    }

    pub(super) fn pop_protocol(&mut self) -> Option<Rc<str>> {
        self.pop(Kind::Nominal).or_else(|| {
            let name = self.pop_name()?;
            Some(self.pop_member(&name)?.into())
        })
    }

    /// Pops a conformance, and gives the type that conforms and the protocol.
    pub(super) fn pop_conformance(&mut self) -> Option<String> {
        self.skip(Kind::Signature);
        self.pop_module()?;
        let protocol = self.pop_protocol()?;
        Some(format!("{} : {protocol}", self.pop_type()?))
    }

    pub(super) fn pop_associated_type(&mut self) -> Option<Rc<str>> {
        self.skip(Kind::Nominal);
        self.pop(Kind::Identifier)
    }

    pub(super) fn pop_list(
        &mut self,
        element: impl Fn(&mut Self) -> Option<Rc<str>>,
    ) -> Option<Vec<Rc<str>>> {
        let mut list = Vec::new();
        let mut done = self.skip(Kind::EmptyList);
        while !done {
            done = self.skip(Kind::FirstElement);
            list.push(element(self)?);
        }
        list.reverse();
        Some(list)
    }

    /// Pops the generic arguments of a type and of those around it, the innermost first.
    pub(super) fn pop_generic_arguments(&mut self) -> Option<Vec<String>> {
        while self.skip(Kind::Retroactive) {}
        let mut levels = Vec::new();
        loop {
            let mut level: Vec<_> = std::iter::from_fn(|| self.pop_type()).collect();
            level.reverse();
            levels.push(level.join(", "));
            if self.skip(Kind::EmptyList) {
                return Some(levels);
            }
            self.pop(Kind::FirstElement)?;
        }
    }

    /// Pops effects, parameters and a result, and gives the type of a function that has them.
    pub(super) fn pop_function_type(&mut self) -> Option<(Kind, String)> {
        while self.skip(Kind::Effect) {}
        let mut side = || match self.pop(Kind::EmptyList) {
            Some(_) => Some(Item {
                kind: Kind::Tuple(0),
                text: "()".into(),
            }),
            None => self.pop_if(Kind::is_type),
        };
        let (Item { kind, text }, result) = (side()?, side()?.text);
        Some(match kind {
            Kind::Tuple(len) => (Kind::FunctionType(len), format!("{text} -> {result}")),
            _ => (Kind::FunctionType(1), format!("({text}) -> {result}")),
        })
    }

    /// Drops the labels of a declaration whose type is of this kind.
    pub(super) fn skip_labels(&mut self, kind: Kind) -> Option<()> {
        if let (false, Kind::FunctionType(parameters)) = (self.skip(Kind::EmptyList), kind) {
            for _ in 0..parameters {
                self.pop_if(|label| matches!(label, Kind::Identifier | Kind::FirstElement))?;
            }
        }
        Some(())
    }

    /// Drops the type and the labels of a declaration.
    pub(super) fn skip_declared_type(&mut self) -> Option<()> {
        let kind = self.pop_if(Kind::is_type)?.kind;
        self.skip_labels(kind)
    }

    /// Drops a specialization's operands, which lie above the entity that it is of.
    pub(super) fn keep_first_entity(&mut self) -> Option<()> {
        self.items.truncate(1);
        (self.items.first()?.kind == Kind::Entity).then_some(())
    }

    pub(super) fn into_name(self) -> Option<String> {
        match &self.items[..] {
            [
                Item {
                    kind: Kind::Entity | Kind::Nominal,
                    text,
                },
            ] => Some(text.to_string()),
            _ => None,
        }
    }
}
