//! The operators of Swift's mangling, each of which turns operands on a stack into text.

use super::codes;
use super::identifier::Words;
use super::stack::{Item, Kind, Stack};
use crate::cursor::Cursor;

pub(super) fn parse(operators: &str) -> Option<String> {
    let mut parser = Parser {
        input: Cursor::new(operators),
        words: Words::default(),
        stack: Stack::default(),
    };
    while !parser.input.rest().is_empty() {
        parser.operator()?;
    }
    parser.stack.into_name()
}

struct Parser<'a> {
    input: Cursor<'a>,
    words: Words<'a>,
    stack: Stack,
}

impl Parser<'_> {
    fn operator(&mut self) -> Option<()> {
        let Self {
            input,
            words,
            stack,
        } = self;
        if input.at_digit() {
            return stack.push_remembered(Kind::Identifier, &words.identifier(input)?);
        }
        let (kind, text) = if let Some(words) = input.lookup(codes::TYPE_PREFIXES) {
            (Kind::OtherType, format!("{words}{}", stack.pop_type()?))
        } else if let Some(suffix) = input.lookup(codes::TYPE_SUFFIXES) {
            (Kind::OtherType, format!("{}{suffix}", stack.pop_type()?))
        } else if let Some(member) = input.lookup(codes::SPECIAL_MEMBERS) {
            (Kind::Entity, stack.pop_member(member)?)
        } else if let Some(what) = input.lookup(codes::OF_ENTITY) {
            (Kind::Entity, format!("{what}{}", stack.pop(Kind::Entity)?))
        } else if let Some(what) = input.lookup(codes::OF_TYPE) {
            stack.skip(Kind::Signature);
            (Kind::Entity, format!("{what}{}", stack.pop_type()?))
        } else if let Some(what) = input.lookup(codes::OF_PROTOCOL) {
            (Kind::Entity, format!("{what}{}", stack.pop_protocol()?))
        } else if let Some(what) = input.lookup(codes::OF_CONFORMANCE) {
            (Kind::Entity, format!("{what}{}", stack.pop_conformance()?))
        } else {
            return self.structural_operator();
        };
        stack.push(kind, &text)
    }

    fn structural_operator(&mut self) -> Option<()> {
        let stack = &mut self.stack;
        let (kind, text) = match self.input.letter()? {
            b'A' => return self.substitutions(),
            b'S' => return self.standard_type(),
            b'G' => return self.bound_generic(),
            b'Q' => return self.dependent_type(),
            b'R' => return self.requirement(),
            b'T' => return self.thunk(),
            b'C' | b'O' | b'P' | b'V' | b'a' => {
                let name = stack.pop_name()?;
                let name = stack.pop_member(&name)?;
                return stack.push_remembered(Kind::Nominal, &name);
            }
            b'E' => {
                stack.skip(Kind::Signature);
                stack.pop_module()?;
                (Kind::Nominal, stack.pop(Kind::Nominal)?.to_string())
            }
            b'F' => {
                stack.skip(Kind::Signature);
                let (kind, _) = stack.pop_function_type()?;
                stack.skip_labels(kind)?;
                let name = stack.pop_name()?;
                (Kind::Entity, stack.pop_member(&name)?)
            }
            b'v' => {
                stack.skip_declared_type()?;
                let name = stack.pop_name()?;
                (Kind::Entity, self.accessor(&name)?)
            }
            b'i' => {
                stack.skip(Kind::PrivateFile);
                stack.skip_declared_type()?;
                (Kind::Entity, self.accessor("subscript")?)
            }
            b'f' => (Kind::Entity, self.unnamed_function()?),
            b'W' => (Kind::Entity, self.witness()?),
            b'L' => self.local_name()?,
            b'o' => (Kind::DeclaredName, self.operator_name()?),
            b's' => (Kind::Module, "Swift".to_owned()),
            b'B' => (Kind::OtherType, self.builtin_type()?),
            b'I' => (Kind::OtherType, self.lowered_function_type()?),
            b'X' => self.special_type()?,
            b'c' => stack.pop_function_type()?,
            b't' => self.tuple()?,
            b'p' => (Kind::OtherType, self.existential(None)?),
            b'x' => (Kind::OtherType, "A".to_owned()),
            b'q' => (Kind::OtherType, self.generic_parameter()?),
            b'$' => {
                let sign = if self.input.eat("n") { "-" } else { "" };
                (Kind::OtherType, format!("{sign}{}", self.input.index()?))
            }
            b'u' => {
                stack.pop(Kind::Signature)?;
                let generic = stack.pop_if(Kind::is_type)?;
                return stack.push_copies(&generic, 1);
            }
            letter => (self.unprinted(letter)?, String::new()),
        };
        self.stack.push(kind, &text)
    }

    /// Operators whose results only keep the stack in order.
    fn unprinted(&mut self, letter: u8) -> Option<Kind> {
        Some(match letter {
            b'_' => Kind::FirstElement,
            b'y' => Kind::EmptyList,
            b'd' => Kind::Variadic,
            b'K' => Kind::Effect,
            b'Y' => {
                match self.input.letter()? {
                    b'a' | b'A' | b'b' | b'C' | b'T' => {}
                    b'c' | b'K' => drop(self.stack.pop_type()?),
                    b'j' if self.input.eat_any("dflr") => {}
                    _ => return None,
                }
                Kind::Effect
            }
            b'l' | b'r' => {
                // The number of generic parameters at each depth.
                while letter == b'r' && !self.input.eat("l") {
                    if !self.input.eat("z") {
                        self.input.index()?;
                    }
                }
                while self.stack.skip(Kind::Requirement) {}
                Kind::Signature
            }
            b'g' => {
                self.input.index()?;
                self.stack.pop(Kind::Conformance)?;
                Kind::Retroactive
            }
            b'H' => self.conformance()?,
            _ => return None,
        })
    }

    /// Each letter is an index, of which the last is a capital, and may have a count before it.
    fn substitutions(&mut self) -> Option<()> {
        loop {
            let count = if self.input.at_digit() {
                Some(self.input.number()?)
            } else {
                None
            };
            let letter = self.input.letter()?;
            if letter == b'_' {
                return self
                    .stack
                    .substitute(count.map_or(26, |index| index + 27), 1);
            }
            let index = letter
                .is_ascii_alphabetic()
                .then(|| letter.to_ascii_lowercase() - b'a')?;
            self.stack.substitute(index.into(), count.unwrap_or(1))?;
            if letter.is_ascii_uppercase() {
                return Some(());
            }
        }
    }
}

/// Declarations.
impl Parser<'_> {
    fn accessor(&mut self, storage: &str) -> Option<String> {
        let accessor = self.input.lookup(codes::ACCESSORS)?;
        self.stack.pop_member(&format!("{storage}{accessor}"))
    }

    fn unnamed_function(&mut self) -> Option<String> {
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

    fn local_name(&mut self) -> Option<(Kind, String)> {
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

    fn operator_name(&mut self) -> Option<String> {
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

/// What the compiler makes.
impl Parser<'_> {
    fn thunk(&mut self) -> Option<()> {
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

    fn witness(&mut self) -> Option<String> {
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

/// Types.
impl Parser<'_> {
    fn standard_type(&mut self) -> Option<()> {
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

    fn builtin_type(&mut self) -> Option<String> {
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

    fn bound_generic(&mut self) -> Option<()> {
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

    fn tuple(&mut self) -> Option<(Kind, String)> {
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

    fn existential(&mut self, class: Option<&str>) -> Option<String> {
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

    fn special_type(&mut self) -> Option<(Kind, String)> {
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
    fn lowered_function_type(&mut self) -> Option<String> {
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

/// Generics.
impl Parser<'_> {
    /// The source's names are not mangled, so a letter gives the position and a number the depth.
    fn generic_parameter(&mut self) -> Option<String> {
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

    fn dependent_type(&mut self) -> Option<()> {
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
    fn requirement(&mut self) -> Option<()> {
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

    fn conformance(&mut self) -> Option<Kind> {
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
