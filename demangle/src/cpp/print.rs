//! Spells a parsed C++ name.

use std::fmt::Write;

use super::tree::{self, Declaration, Node, Part, Qualifiers, Reference, Signature, Tree};
use crate::limits::{Budget, Output, Recursive};

pub(super) fn print(tree: &Tree<'_>) -> Option<String> {
    let mut printer = Printer {
        nodes: &tree.nodes,
        out: Output::default(),
        expansion: None,
        budget: Budget::default(),
    };
    printer.part(tree.root, &Scope::Outermost)?;
    Some(printer.out.into_string())
}

/// What template parameters stand for at a place in a name.
enum Scope<'s, 't> {
    Outermost,
    Template {
        arguments: &'t [Part<'t>],
        outer: &'s Scope<'s, 't>,
    },
    /// In a lambda's signature they are its own, and have no arguments.
    Lambda(&'t [Declaration<'t>]),
}

/// How far a pack expansion has come.
#[derive(Clone, Copy)]
struct Expansion {
    index: usize,
    /// Unknown until a pack turns up in the pattern.
    len: Option<usize>,
}

/// What a declarator must put in parentheses to bind to it.
#[derive(Clone, Copy, PartialEq)]
enum Shape {
    Plain,
    Function,
    Array,
}

struct Printer<'t> {
    nodes: &'t [Node<'t>],
    out: Output,
    expansion: Option<Expansion>,
    budget: Budget,
}

impl Recursive for Printer<'_> {
    fn budget(&mut self) -> &mut Budget {
        &mut self.budget
    }
}

impl<'t> Printer<'t> {
    fn node(&self, part: Part<'t>) -> Option<&'t Node<'t>> {
        tree::node(self.nodes, part)
    }

    fn part(&mut self, part: Part<'t>, scope: &Scope<'_, 't>) -> Option<()> {
        self.left(part, scope)?;
        self.right(part, scope)
    }

    /// Follows template parameters to their arguments.
    fn resolve<'s>(
        &mut self,
        mut part: Part<'t>,
        mut scope: &'s Scope<'s, 't>,
    ) -> Option<(Part<'t>, &'s Scope<'s, 't>)> {
        while let (Some(Node::Parameter(index)), Scope::Template { arguments, outer }) =
            (self.node(part), scope)
        {
            self.budget.spend(1)?;
            (part, scope) = (*arguments.get(*index)?, outer);
            if let (Some(Node::Pack(pack)), Some(expansion)) =
                (self.node(part), &mut self.expansion)
            {
                expansion.len.get_or_insert(pack.len());
                part = pack.get(expansion.index).copied().unwrap_or(Part::Text(""));
            }
        }
        Some((part, scope))
    }

    /// What a pointer or a reference is to, and its sign. A reference to a reference is one.
    fn indirection<'s>(
        &mut self,
        node: &Node<'t>,
        scope: &'s Scope<'s, 't>,
    ) -> Option<(Part<'t>, &'s Scope<'s, 't>, &'static str)> {
        let (mut target, mut scope, mut kind) = match *node {
            Node::Reference(target, kind) => (target, scope, kind),
            Node::Pointer(target) => return Some((target, scope, "*")),
            Node::MemberPointer { member, .. } => return Some((member, scope, "::*")),
            _ => return None,
        };
        loop {
            self.budget.spend(1)?;
            (target, scope) = self.resolve(target, scope)?;
            let Some(&Node::Reference(inner, inner_kind)) = self.node(target) else {
                return Some((target, scope, sign(kind)));
            };
            (target, kind) = (inner, kind.min(inner_kind));
        }
    }

    fn shape(&mut self, part: Part<'t>, scope: &Scope<'_, 't>) -> Option<Shape> {
        let (part, scope) = self.resolve(part, scope)?;
        match self.node(part) {
            Some(Node::FunctionType { .. }) => Some(Shape::Function),
            Some(Node::Array { .. }) => Some(Shape::Array),
            Some(Node::Qualified(inner, _)) => self.descend(|this| this.shape(*inner, scope)),
            _ => Some(Shape::Plain),
        }
    }

    /// Whether what `left` prints of a type ends inside parentheses, as in `void (*`.
    fn is_open(&mut self, part: Part<'t>, scope: &Scope<'_, 't>) -> Option<bool> {
        let (part, scope) = self.resolve(part, scope)?;
        self.descend(|this| match this.node(part) {
            Some(Node::Qualified(inner, _)) => this.is_open(*inner, scope),
            Some(node @ (Node::Pointer(_) | Node::Reference(..) | Node::MemberPointer { .. })) => {
                let (target, scope, _) = this.indirection(node, scope)?;
                Some(this.shape(target, scope)? != Shape::Plain || this.is_open(target, scope)?)
            }
            _ => Some(false),
        })
    }

    /// Scripts match on `function<a::B()>` beside `function<B ()>`, which is how `cpp_demangle`
    /// spells them.
    fn is_nested(&self, part: Part<'t>) -> bool {
        let name = match self.node(part) {
            Some(Node::Template { name, .. }) => *name,
            _ => part,
        };
        matches!(self.node(name), Some(Node::Nested { scope, .. }) if !matches!(scope, Part::Text("std")))
    }

    /// All of a name, and of a type what stands before the place of a declared name.
    fn left(&mut self, part: Part<'t>, scope: &Scope<'_, 't>) -> Option<()> {
        let (part, scope) = self.resolve(part, scope)?;
        self.descend(|this| match part {
            Part::Text(text) => this.out.push(text),
            Part::Number(number) => write!(this.out, "{number}").ok(),
            Part::Node(index) => this.left_of_node(this.nodes.get(index)?, scope),
        })
    }

    fn left_of_node(&mut self, node: &'t Node<'t>, scope: &Scope<'_, 't>) -> Option<()> {
        match node {
            Node::Run(parts) => parts.iter().try_for_each(|&part| self.part(part, scope)),
            Node::List(parts) | Node::Pack(parts) => self.list(parts, scope),
            Node::Nested { scope: outer, name } => self.nested(*outer, *name, scope),
            Node::Local {
                function,
                entity,
                qualifiers,
            } => {
                self.nested(*function, *entity, scope)?;
                self.qualifiers(*qualifiers)
            }
            Node::Labelled { name, label } => {
                self.part(*name, scope)?;
                self.part(*label, scope)
            }
            Node::Module(path) => self.part(*path, scope),
            Node::Template { name, arguments } => self.template(*name, arguments, scope),
            Node::Structor { prefix, class } => {
                self.out.push(prefix)?;
                self.part(tree::last_component(self.nodes, *class).0, scope)
            }
            Node::Conversion(target) => {
                self.out.push("operator ")?;
                self.part(*target, scope)
            }
            Node::Lambda {
                head,
                parameters,
                number,
            } => self.lambda(head, parameters, *number),
            Node::Function { name, signature } => self.function(*name, signature, scope),
            Node::FunctionType { result, .. } => {
                self.left(*result, scope)?;
                let joined = self.is_open(*result, scope)? || self.is_nested(*result);
                self.out.push(if joined { "" } else { " " })
            }
            Node::Qualified(inner, qualifiers) => self.qualified(*inner, *qualifiers, scope),
            Node::Pointer(_) | Node::Reference(..) | Node::MemberPointer { .. } => {
                let (target, target_scope, sign) = self.indirection(node, scope)?;
                self.left(target, target_scope)?;
                match (self.shape(target, target_scope)?, node) {
                    (Shape::Function, _) if self.out.ends_with(&[' ', '*', '&']) => {
                        self.out.push("(")?
                    }
                    (Shape::Function | Shape::Array, _) => self.out.push(" (")?,
                    (Shape::Plain, Node::MemberPointer { .. }) => self.out.push(" ")?,
                    (Shape::Plain, _) => {}
                }
                if let Node::MemberPointer { class, .. } = node {
                    self.part(*class, scope)?;
                }
                self.out.push(sign)
            }
            Node::Array { element, .. } => self.left(*element, scope),
            Node::Parameter(index) => match scope {
                Scope::Lambda(head) => match head.get(*index) {
                    Some(declared) => write!(self.out, "{}{index}", declared.stem).ok(),
                    None => write!(self.out, "auto:{}", index - head.len() + 1).ok(),
                },
                _ => None,
            },
            Node::Expansion(pattern) => self.expand(*pattern, scope),
        }
    }

    /// What stands after the place of a declared name.
    fn right(&mut self, part: Part<'t>, scope: &Scope<'_, 't>) -> Option<()> {
        let (part, scope) = self.resolve(part, scope)?;
        self.descend(|this| match this.node(part) {
            Some(Node::Qualified(inner, _)) => this.right(*inner, scope),
            Some(node @ (Node::Pointer(_) | Node::Reference(..) | Node::MemberPointer { .. })) => {
                let (target, scope, _) = this.indirection(node, scope)?;
                if this.shape(target, scope)? != Shape::Plain {
                    this.out.push(")")?;
                }
                this.right(target, scope)
            }
            Some(Node::Array { element, len }) => {
                this.out.push(if this.out.ends_with(&[']']) {
                    "["
                } else {
                    " ["
                })?;
                this.part(*len, scope)?;
                this.out.push("]")?;
                this.right(*element, scope)
            }
            Some(Node::FunctionType {
                result,
                signature,
                exceptions,
            }) => {
                this.signature(signature, scope)?;
                this.part(*exceptions, scope)?;
                this.right(*result, scope)
            }
            _ => Some(()),
        })
    }

    /// `T const` is not `const` twice when `T` is `const` already.
    fn qualified(
        &mut self,
        inner: Part<'t>,
        mut qualifiers: Qualifiers,
        scope: &Scope<'_, 't>,
    ) -> Option<()> {
        let (inner, scope) = self.resolve(inner, scope)?;
        if let Some(Node::Qualified(_, had)) = self.node(inner) {
            qualifiers.constant &= !had.constant;
            qualifiers.volatile &= !had.volatile;
        }
        self.left(inner, scope)?;
        self.qualifiers(qualifiers)
    }

    fn nested(&mut self, outer: Part<'t>, name: Part<'t>, scope: &Scope<'_, 't>) -> Option<()> {
        self.part(outer, scope)?;
        self.out.push("::")?;
        self.part(name, scope)
    }

    /// Puts no comma beside an empty pack.
    fn list(&mut self, parts: &[Part<'t>], scope: &Scope<'_, 't>) -> Option<()> {
        let start = self.out.len();
        for &part in parts {
            let before = self.out.len();
            if before > start {
                self.out.push(", ")?;
            }
            let after_comma = self.out.len();
            self.part(part, scope)?;
            if self.out.len() == after_comma {
                self.out.truncate(before);
            }
        }
        Some(())
    }

    fn template(
        &mut self,
        name: Part<'t>,
        arguments: &'t [Part<'t>],
        scope: &Scope<'_, 't>,
    ) -> Option<()> {
        match self.node(tree::last_component(self.nodes, name).0) {
            Some(Node::Conversion(_)) => self.part(
                name,
                &Scope::Template {
                    arguments,
                    outer: scope,
                },
            )?,
            _ => self.part(name, scope)?,
        }
        self.out.push(if self.out.ends_with(&['<']) {
            " <"
        } else {
            "<"
        })?;
        self.list(arguments, scope)?;
        self.out.push(if self.out.ends_with(&['>']) {
            " >"
        } else {
            ">"
        })
    }

    fn lambda(
        &mut self,
        head: &'t [Declaration<'t>],
        parameters: &[Part<'t>],
        number: usize,
    ) -> Option<()> {
        let scope = &Scope::Lambda(head);
        self.out.push("{lambda")?;
        for (index, declared) in head.iter().enumerate() {
            self.out.push(if index == 0 { "<" } else { ", " })?;
            self.part(declared.kind, scope)?;
            write!(self.out, " {}{index}", declared.stem).ok()?;
        }
        self.out.push(if head.is_empty() { "(" } else { ">(" })?;
        self.list(parameters, scope)?;
        write!(self.out, ")#{number}}}").ok()
    }

    fn function(
        &mut self,
        name: Part<'t>,
        signature: &Signature<'t>,
        scope: &Scope<'_, 't>,
    ) -> Option<()> {
        // An expansion around this function is not over the function's own packs.
        let outer = self.expansion.take();
        match self.node(name) {
            // The qualifiers wait until after the parameters.
            Some(Node::Local {
                function, entity, ..
            }) => self.nested(*function, *entity, scope)?,
            _ => self.part(name, scope)?,
        }
        match tree::last_component(self.nodes, name).1 {
            Some(arguments) => self.signature(
                signature,
                &Scope::Template {
                    arguments,
                    outer: scope,
                },
            )?,
            None => self.signature(signature, scope)?,
        }
        self.expansion = outer;
        Some(())
    }

    fn signature(&mut self, signature: &Signature<'t>, scope: &Scope<'_, 't>) -> Option<()> {
        self.out.push("(")?;
        self.list(&signature.parameters, scope)?;
        self.out.push(")")?;
        self.qualifiers(signature.qualifiers)
    }

    fn qualifiers(&mut self, qualifiers: Qualifiers) -> Option<()> {
        let words = [
            qualifiers.constant.then_some("const"),
            qualifiers.volatile.then_some("volatile"),
            qualifiers.restrict.then_some("restrict"),
            qualifiers.reference.map(sign),
        ];
        words
            .into_iter()
            .flatten()
            .try_for_each(|word| write!(self.out, " {word}").ok())
    }

    fn expand(&mut self, pattern: Part<'t>, scope: &Scope<'_, 't>) -> Option<()> {
        let outer = self.expansion.replace(Expansion {
            index: 0,
            len: None,
        });
        let start = self.out.len();
        self.part(pattern, scope)?;
        match self.expansion?.len {
            None => self.out.push("...")?,
            Some(0) => self.out.truncate(start),
            Some(len) => {
                for index in 1..len {
                    self.expansion = Some(Expansion {
                        index,
                        len: Some(len),
                    });
                    self.out.push(", ")?;
                    self.part(pattern, scope)?;
                }
            }
        }
        self.expansion = outer;
        Some(())
    }
}

fn sign(reference: Reference) -> &'static str {
    match reference {
        Reference::Lvalue => "&",
        Reference::Rvalue => "&&",
    }
}
