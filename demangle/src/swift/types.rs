//! The operators that make Swift's types.

use super::codes;
use super::parser::Parser;
use super::stack::{Item, Kind, Stack};

impl Parser<'_> {
    pub(super) fn standard_type(&mut self) -> Option<()> {
        let Self { input, stack, .. } = self;
        if let Some(module) = input.lookup(&[("o", "__C"), ("C", "__C_Synthesized")]) {
            return stack.push(Kind::Module, module);
        }
        if input.eat("g") {
            let optional = format!("Swift.Optional<{}>", stack.pop_type()?);
            return stack.push_remembered(Kind::Nominal, &optional);
        }
        let copies = if input.at_digit() { input.number()? } else { 1 };
        let text = format!("Swift.{}", input.lookup(codes::STANDARD_TYPES)?).into();
        stack.push_copies(
            &Item {
                kind: Kind::Nominal,
                text,
            },
            copies,
        )
    }

    pub(super) fn builtin_type(&mut self) -> Option<String> {
        if let Some(name) = self.input.lookup(codes::BUILTIN_TYPES) {
            return Some(format!("Builtin.{name}"));
        }
        let name = self
            .input
            .lookup(&[("i", "Int"), ("f", "FPIEEE"), ("v", "Vec")])?;
        let size = self.input.index()?.checked_sub(1)?;
        Some(match name {
            "Vec" => format!(
                "Builtin.Vec{size}x{}",
                self.stack.pop_type()?.strip_prefix("Builtin.")?
            ),
            _ => format!("Builtin.{name}{size}"),
        })
    }

    pub(super) fn bound_generic(&mut self) -> Option<()> {
        let levels = self.stack.pop_generic_arguments()?;
        let nominal = self.stack.pop(Kind::Nominal)?;
        // The arguments of the function around a local type are left out.
        let (path, around) = nominal.split_at(nominal.find(" in ").unwrap_or(nominal.len()));
        let mut components: Vec<_> = path.split('.').map(str::to_owned).collect();
        for (component, level) in components.iter_mut().rev().zip(&levels) {
            if !level.is_empty() {
                component.extend(["<", level, ">"]);
            }
        }
        self.stack
            .push_remembered(Kind::Nominal, &(components.join(".") + around))
    }

    pub(super) fn tuple(&mut self) -> Option<(Kind, String)> {
        let elements = self.stack.pop_list(|stack| {
            let dots = if stack.skip(Kind::Variadic) {
                "..."
            } else {
                ""
            };
            let label = stack
                .pop(Kind::Identifier)
                .map(|label| format!("{label}: "));
            Some(format!("{}{}{dots}", label.unwrap_or_default(), stack.pop_type()?).into())
        })?;
        Some((
            Kind::Tuple(elements.len()),
            format!("({})", elements.join(", ")),
        ))
    }

    pub(super) fn existential(&mut self, class: Option<&str>) -> Option<String> {
        let protocols = self.stack.pop_list(Stack::pop_protocol)?;
        let all: Vec<_> = class
            .into_iter()
            .chain(protocols.iter().map(|name| &**name))
            .collect();
        Some(if all.is_empty() {
            "Any".to_owned()
        } else {
            all.join(" & ")
        })
    }

    pub(super) fn special_type(&mut self) -> Option<(Kind, String)> {
        let stack = &mut self.stack;
        let text = match self.input.letter()? {
            b'E' => return stack.pop_function_type(),
            b'A' | b'B' | b'C' | b'f' | b'K' | b'L' | b'U' => stack.pop_function_type()?.1,
            b'l' => self.existential(Some("Swift.AnyObject"))?,
            b'c' => {
                let class = stack.pop_type()?;
                self.existential(Some(&class))?
            }
            b'P' => {
                stack.pop_list(|stack| stack.pop(Kind::Requirement))?;
                format!("any {}", stack.pop_type()?)
            }
            letter @ (b'x' | b'X') => {
                if letter == b'X' {
                    stack.pop(Kind::Signature)?;
                    stack.pop_list(Stack::pop_type)?;
                }
                format!("{{ {} }}", stack.pop_list(Stack::pop_type)?.join(", "))
            }
            _ => return None,
        };
        Some((Kind::OtherType, text))
    }

    /// A function's type with its calling conventions, which are left out.
    pub(super) fn lowered_function_type(&mut self) -> Option<String> {
        let Self { input, stack, .. } = self;
        if input.eat("s") {
            stack.pop_generic_arguments()?;
            stack.pop(Kind::Signature)?;
        }
        if input.eat("I") {
            stack.pop_generic_arguments()?;
        }
        stack.skip(Kind::Signature);
        for attribute in [
            "P", "e", "A", "dlfr", "ygxt", "BCMOKW", "AIG", "h", "H", "T",
        ] {
            input.eat_any(attribute);
        }
        let mut count = |conventions| {
            let codes = input.take_while(|code| {
                b"wTIL".contains(code) || str::as_bytes(conventions).contains(code)
            });
            codes
                .matches(|code| str::contains(conventions, code))
                .count()
        };
        let (parameters, results) = (count("iclbnXxgeyvpm"), count("roduak"));
        // Each yield, and then the error, is a letter and a convention.
        let mut others = 0;
        while input.eat_any("Yz") {
            input.letter()?;
            others += 1;
        }
        input.expect("_")?;
        let mut pop = |len| {
            let mut types = (0..len)
                .map(|_| stack.pop_type())
                .collect::<Option<Vec<_>>>()?;
            types.reverse();
            Some(types.join(", "))
        };
        let (_, results, parameters) = (pop(others)?, pop(results)?, pop(parameters)?);
        Some(format!("({parameters}) -> ({results})"))
    }
}
