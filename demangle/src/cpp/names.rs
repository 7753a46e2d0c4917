//! The grammar of C++ names, and the substitutions that repeat them.

use super::codes;
use super::parser::{Parser, cv_qualifiers};
use super::tree::Part::{Number, Text};
use super::tree::{Node, Part, Qualifiers};
use crate::limits::Recursive;

impl<'a> Parser<'a> {
    pub(super) fn plain_name(&mut self) -> Option<Part<'a>> {
        Some(self.name()?.0)
    }

    /// A name, and the qualifiers that it has if it is a method's.
    pub(super) fn name(&mut self) -> Option<(Part<'a>, Qualifiers)> {
        self.descend(|this| {
            if this.input.eat("N") {
                this.nested_name()
            } else if this.input.eat("Z") {
                this.local_name()
            } else {
                Some((this.unscoped_name()?, Qualifiers::default()))
            }
        })
    }

    fn unscoped_name(&mut self) -> Option<Part<'a>> {
        let scope = self.input.eat("St").then_some(Text("std"));
        let mut module = None;
        if self.input.at("S") {
            let known = self.substitution()?;
            if !self.is_module(known) {
                return self.with_arguments(known);
            }
            module = Some(known);
        }
        let name = self.unqualified_name(scope, module)?;
        if self.input.at("I") {
            self.remember(name);
        }
        self.with_arguments(name)
    }

    fn nested_name(&mut self) -> Option<(Part<'a>, Qualifiers)> {
        // `H` marks an explicit `this` parameter.
        self.input.eat("H");
        let mut qualifiers = cv_qualifiers(&mut self.input);
        qualifiers.reference = self.reference();
        let mut scope = self.input.eat("St").then_some(Text("std"));
        let mut module = None;
        loop {
            let name = match self.input.rest().as_bytes() {
                [b'S', ..] => {
                    let known = self.substitution()?;
                    if self.is_module(known) {
                        module = Some(known);
                    } else if scope.replace(known).is_some() {
                        return None;
                    }
                    continue;
                }
                // Ends the name of a variable whose initializer holds a lambda.
                [b'M', ..] => {
                    self.input.expect("M")?;
                    continue;
                }
                [b'I', ..] => self.with_arguments(scope?)?,
                [b'T', ..] if scope.is_none() => self.template_parameter()?,
                [b'D', b't' | b'T', ..] if scope.is_none() => self.decltype()?,
                _ => self.unqualified_name(scope, module.take())?,
            };
            if self.input.eat("E") {
                return Some((name, qualifiers));
            }
            scope = Some(self.remember(name));
        }
    }

    fn local_name(&mut self) -> Option<(Part<'a>, Qualifiers)> {
        let mut function = self.encoding()?;
        self.input.expect("E")?;
        let mut ahead = self.input;
        if ahead.eat("d")
            && let Some(index) = ahead.index()
        {
            self.input = ahead;
            function = self.run(&[
                function,
                Text("::{default arg#"),
                Number(index + 1),
                Text("}"),
            ]);
        }
        let (entity, qualifiers) = if self.input.eat("s") {
            (Text("string literal"), Qualifiers::default())
        } else {
            self.name()?
        };
        self.discriminator();
        Some((
            self.add(Node::Local {
                function,
                entity,
                qualifiers,
            }),
            qualifiers,
        ))
    }

    /// Passes the number that sets apart the entities of one name in a function.
    fn discriminator(&mut self) {
        let mut ahead = self.input;
        let found = if ahead.eat("__") {
            ahead.number().is_some() && ahead.eat("_")
        } else {
            ahead.eat("_") && ahead.eat_any("0123456789")
        };
        if found {
            self.input = ahead;
        }
    }

    fn unqualified_name(
        &mut self,
        scope: Option<Part<'a>>,
        module: Option<Part<'a>>,
    ) -> Option<Part<'a>> {
        let module = self.module(module)?;
        let friend = scope.is_some() && self.input.eat("F");
        let internal = self.input.eat("L");
        let mut name = if self.input.at_digit() {
            self.source_name()?
        } else if self.input.eat("Ut") {
            let number = Number(self.input.index()? + 1);
            self.run(&[Text("{unnamed type#"), number, Text("}")])
        } else if self.input.eat("Ul") {
            self.lambda()?
        } else if self.input.eat("DC") {
            self.between("[", |this| this.list("E", Self::source_name), "]")?
        } else if self.input.at_any("CD") {
            self.structor(scope?)?
        } else {
            self.operator_name()?
        };
        if internal {
            self.discriminator();
        }
        if friend {
            name = self.run(&[Text("friend "), name]);
        }
        if let Some(module) = module {
            let label = self.run(&[Text("@"), module]);
            name = self.add(Node::Labelled { name, label });
        }
        let mut tags = Vec::new();
        while self.input.eat("B") {
            tags.extend([Text("[abi:"), Text(self.input.counted()?), Text("]")]);
        }
        if !tags.is_empty() {
            let label = self.add(Node::Run(tags));
            name = self.add(Node::Labelled { name, label });
        }
        Some(self.within(scope, name))
    }

    /// Adds to `module` the components that come next.
    pub(super) fn module(&mut self, mut module: Option<Part<'a>>) -> Option<Option<Part<'a>>> {
        while self.input.eat("W") {
            let separator = Text(if self.input.eat("P") { ":" } else { "." });
            let name = Text(self.input.counted()?);
            let path = module.map_or(name, |outer| self.run(&[outer, separator, name]));
            let path = self.add(Node::Module(path));
            module = Some(self.remember(path));
        }
        Some(module)
    }

    pub(super) fn source_name(&mut self) -> Option<Part<'a>> {
        let name = self.input.counted()?;
        Some(Text(if name.starts_with("_GLOBAL__N") {
            "(anonymous namespace)"
        } else {
            name
        }))
    }

    fn structor(&mut self, scope: Part<'a>) -> Option<Part<'a>> {
        let prefix = self.input.lookup(&[("C", ""), ("D", "~")])?;
        let inherited = self.input.eat("I");
        self.input.eat_any("012345").then_some(())?;
        let class = if inherited { self.type_()? } else { scope };
        Some(self.add(Node::Structor { prefix, class }))
    }

    pub(super) fn operator_name(&mut self) -> Option<Part<'a>> {
        if self.input.eat("cv") {
            let outer = std::mem::replace(&mut self.in_conversion, true);
            let target = self.type_()?;
            self.in_conversion = outer;
            return Some(self.add(Node::Conversion(target)));
        }
        if self.input.eat("li") {
            return self.between("operator\"\" ", Self::source_name, "");
        }
        if self.input.eat("v") {
            self.input.eat_any("0123456789").then_some(())?;
            return self.between("operator ", Self::source_name, "");
        }
        let sign = [
            codes::OTHER_OPERATORS,
            codes::BINARY_OPERATORS,
            codes::UNARY_OPERATORS,
        ]
        .into_iter()
        .find_map(|table| self.input.lookup(table))?;
        Some(self.run(&[Text("operator"), Text(sign)]))
    }

    fn lambda(&mut self) -> Option<Part<'a>> {
        let mut head = Vec::new();
        while self.at_declaration() {
            head.push(self.declaration()?);
        }
        self.requires_clause()?;
        let parameters = self.parameters()?;
        self.requires_clause()?;
        self.input.expect("E")?;
        let number = self.input.index()? + 1;
        Some(self.add(Node::Lambda {
            head,
            parameters,
            number,
        }))
    }

    pub(super) fn substitution(&mut self) -> Option<Part<'a>> {
        if let Some((name, arguments)) = self.input.lookup(codes::STANDARD_NAMES) {
            let name = self.within(Some(Text("std")), Text(name));
            return Some(match arguments {
                "" => name,
                _ => self.add(Node::Template {
                    name,
                    arguments: vec![Text(arguments)],
                }),
            });
        }
        self.input.expect("S")?;
        let index = self.sequence_number()?;
        self.substitutions.get(index).copied()
    }

    /// Like `Cursor::index`, in base 36.
    pub(super) fn sequence_number(&mut self) -> Option<usize> {
        let digits = self
            .input
            .take_while(|digit| digit.is_ascii_digit() || digit.is_ascii_uppercase());
        self.input.expect("_")?;
        match digits {
            "" => Some(0),
            _ => usize::from_str_radix(digits, 36).ok()?.checked_add(1),
        }
    }
}
