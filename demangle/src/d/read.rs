//! The grammar of D's names, printed as it is read.

use std::fmt::Write;

use super::codes::{
    ATTRIBUTES, BASIC_TYPES, CLOSERS, CONVENTIONS, GENERATED, MODIFIERS, STORAGE_CLASSES,
};
use crate::cursor::Cursor;
use crate::limits::{Budget, Output, Recursive};

/// Text is charged for, because back references can have it copied and dropped again and again.
const BYTES_PER_STEP: usize = 16;

pub(crate) fn demangle(name: &str) -> Option<String> {
    if name == "_Dmain" {
        return Some("D main".to_owned());
    }
    let mut reader = Reader {
        whole: name,
        input: Cursor::new(name),
        out: Output::default(),
        budget: Budget::default(),
    };
    reader.input.expect("_D")?;
    if reader.input.eat("T") {
        reader.thunk()?;
    }
    let without_parameters = reader.qualified_name()?;
    reader.symbol_type()?;
    reader.out.truncate(without_parameters);
    // A suffix marks a clone, such as `.part.0`.
    if !reader.input.rest().is_empty() && !reader.input.at(".") {
        return None;
    }
    let plain = reader.out.into_string();
    let generated = GENERATED
        .iter()
        .find_map(|(last, what)| Some(format!("{what}{}", plain.strip_suffix(last)?)));
    Some(generated.unwrap_or(plain))
}

struct Reader<'a> {
    whole: &'a str,
    input: Cursor<'a>,
    out: Output,
    budget: Budget,
}

impl Recursive for Reader<'_> {
    fn budget(&mut self) -> &mut Budget {
        &mut self.budget
    }
}

/// Moving about, and printing out of order.
impl<'a> Reader<'a> {
    /// Passes the back reference at `input`, and gives a cursor at what it refers to.
    fn target(&self, input: &mut Cursor<'a>) -> Option<Cursor<'a>> {
        let here = self.whole.len() - input.rest().len();
        input.expect("Q")?;
        let mut distance = 0;
        // Base 26, of which only the last digit is in lower case.
        for _ in 0..4 {
            let digit = input.letter().filter(u8::is_ascii_alphabetic)?;
            distance = distance * 26 + usize::from(digit.to_ascii_lowercase() - b'a');
            if digit.is_ascii_lowercase() {
                return Some(Cursor::new(self.whole.get(here.checked_sub(distance)?..)?));
            }
        }
        None
    }

    fn follow<T>(&mut self, read: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        let mut after = self.input;
        self.input = self.target(&mut after)?;
        let result = self.descend(read);
        self.input = after;
        result
    }

    /// What comes next, seen through a back reference.
    fn ahead(&self) -> Cursor<'a> {
        self.target(&mut { self.input }).unwrap_or(self.input)
    }

    /// Gives what `read` prints, which then is not part of the output.
    fn aside(&mut self, read: impl FnOnce(&mut Self) -> Option<()>) -> Option<String> {
        let outer = std::mem::take(&mut self.out);
        let result = read(self);
        let text = std::mem::replace(&mut self.out, outer).into_string();
        self.budget.spend(text.len() / BYTES_PER_STEP)?;
        result.map(|()| text)
    }

    fn counted_list(
        &mut self,
        open: &str,
        read: impl Fn(&mut Self) -> Option<()>,
        close: &str,
    ) -> Option<()> {
        self.out.push(open)?;
        for index in 0..self.input.number()? {
            self.out.push(if index == 0 { "" } else { ", " })?;
            read(self)?;
        }
        self.out.push(close)
    }

    /// The meanings of as many of the table's codes as come next, each after a space.
    fn words(&mut self, table: &[(&str, &str)]) -> Option<String> {
        let mut words = String::new();
        while let Some(word) = self.input.lookup(table) {
            self.budget.spend(1)?;
            words.extend([" ", word]);
        }
        Some(words)
    }
}

/// Names.
impl Reader<'_> {
    /// GDC writes `_DTi16` and a whole symbol, and LDC `_DThn16_` and one without its `_D`.
    fn thunk(&mut self) -> Option<()> {
        let then = self.input.lookup(&[("i", "_D"), ("hn", "_")])?;
        self.input.number()?;
        self.input.expect(then)?;
        self.out.push("thunk for ")
    }

    fn symbol_type(&mut self) -> Option<()> {
        if !self.input.eat("Z") {
            // A method whose type is a back reference.
            if self.input.eat("M") {
                self.words(MODIFIERS)?;
            }
            self.aside(Self::type_)?;
        }
        Some(())
    }

    fn at_name(&self) -> bool {
        self.ahead().at_digit() || self.input.at("__T") || self.input.at("__U")
    }

    /// Gives the length of the output before the last component's parameters.
    fn qualified_name(&mut self) -> Option<usize> {
        loop {
            self.descend(Self::component)?;
            let end = self.out.len();
            let start = self.input;
            // `M` and `Y` may instead belong to a parameter list that this name is in.
            if self.input.at_any("MFUWRY") && self.parameters_in_name().is_none() {
                self.input = start;
                self.out.truncate(end);
            }
            // Anonymous scopes.
            while self.input.eat("0") {
                self.budget.spend(1)?;
            }
            if !self.at_name() {
                return Some(end);
            }
            self.out.push(".")?;
        }
    }

    fn parameters_in_name(&mut self) -> Option<()> {
        if self.input.eat("M") {
            self.words(MODIFIERS)?;
        }
        self.input.lookup(CONVENTIONS)?;
        self.words(ATTRIBUTES)?;
        self.parameters()?;
        (!self.input.rest().is_empty()).then_some(())
    }

    fn component(&mut self) -> Option<()> {
        if self.input.at("Q") {
            return self.follow(Self::component);
        }
        if self.input.eat("__T") || self.input.eat("__U") {
            return self.template_instance();
        }
        let start = self.input;
        let name = self.identifier()?;
        // Before D 2.077, an instance had its length in front.
        if name.starts_with("__T") && name.ends_with('Z') {
            self.input = start;
            self.input.digits();
            return self.descend(Self::component);
        }
        // A made-up scope that sets apart locals of one name.
        if name
            .strip_prefix("__S")
            .is_some_and(|number| Cursor::new(number).at_digit())
        {
            return self.descend(Self::component);
        }
        self.out.push(match name {
            "__ctor" => "this",
            "__dtor" => "~this",
            "__postblit" => "this(this)",
            _ => name,
        })
    }

    fn template_instance(&mut self) -> Option<()> {
        self.descend(Self::component)?;
        self.out.push("!(")?;
        let mut separator = "";
        while !self.input.eat("Z") {
            self.out.push(std::mem::replace(&mut separator, ", "))?;
            // Marks an argument that matched a specialised parameter.
            self.input.eat("H");
            match self.input.letter()? {
                b'T' => self.type_()?,
                b'S' => self.alias()?,
                b'V' => self.typed_value()?,
                b'X' => {
                    let foreign = self.identifier()?;
                    self.out.push(foreign)?;
                }
                _ => return None,
            }
        }
        self.out.push(")")
    }

    /// A symbol as a template's argument.
    fn alias(&mut self) -> Option<()> {
        let mut ahead = self.input;
        self.budget.spend(ahead.digits().len())?;
        let typed = ahead.eat("_D") && (ahead.at_digit() || ahead.at("Q"));
        if typed {
            self.input = ahead;
        }
        self.qualified_name()?;
        if typed { self.symbol_type() } else { Some(()) }
    }
}

/// Types.
impl<'a> Reader<'a> {
    fn identifier(&mut self) -> Option<&'a str> {
        let name = self.input.counted()?;
        self.budget
            .spend(name.len() / BYTES_PER_STEP)
            .map(|()| name)
    }

    fn type_(&mut self) -> Option<()> {
        self.descend(|this| {
            if let Some(name) = this.input.lookup(BASIC_TYPES) {
                return this.out.push(name);
            }
            if let Some(word) = this
                .input
                .lookup(MODIFIERS)
                .or_else(|| this.input.eat("Nh").then_some("__vector"))
            {
                write!(this.out, "{word}(").ok()?;
                this.type_()?;
                return this.out.push(")");
            }
            if this.input.at("Q") {
                return this.follow(Self::type_);
            }
            if this.input.at_any("FUWRY") {
                return this.function_type("function");
            }
            let suffix = match this.input.letter()? {
                b'C' | b'S' | b'E' | b'T' | b'I' => return this.qualified_name().map(drop),
                b'P' if this.ahead().at_any("FUWRY") => return this.function_type("function"),
                b'D' => {
                    let modifiers = this.words(MODIFIERS)?;
                    this.function_type("delegate")?;
                    return this.out.push(&modifiers);
                }
                b'B' => return this.counted_list("Tuple!(", Self::parameter, ")"),
                b'P' => "*".to_owned(),
                b'A' => "[]".to_owned(),
                b'G' => format!("[{}]", this.decimal()?),
                b'H' => format!("[{}]", this.aside(Self::type_)?),
                _ => return None,
            };
            this.type_()?;
            this.out.push(&suffix)
        })
    }

    fn function_type(&mut self, keyword: &str) -> Option<()> {
        if self.input.at("Q") {
            return self.follow(|this| this.function_type(keyword));
        }
        let convention = self.input.lookup(CONVENTIONS)?;
        let attributes = self.words(ATTRIBUTES)?;
        let parameters = self.aside(Self::parameters)?;
        self.out.push(convention)?;
        self.type_()?;
        write!(self.out, " {keyword}{parameters}{attributes}").ok()
    }

    fn parameters(&mut self) -> Option<()> {
        self.out.push("(")?;
        let mut separator = "";
        loop {
            if let Some(closer) = self.input.lookup(CLOSERS) {
                let closer = if separator.is_empty() {
                    closer.trim_start_matches(", ")
                } else {
                    closer
                };
                return write!(self.out, "{closer})").ok();
            }
            self.out.push(std::mem::replace(&mut separator, ", "))?;
            self.parameter()?;
        }
    }

    fn parameter(&mut self) -> Option<()> {
        while let Some(class) = self.input.lookup(STORAGE_CLASSES) {
            self.budget.spend(1)?;
            self.out.push(class)?;
        }
        self.type_()
    }
}

/// Values.
impl<'a> Reader<'a> {
    fn decimal(&mut self) -> Option<u64> {
        let digits = self.input.digits();
        self.budget.spend(digits.len())?;
        digits.parse().ok()
    }

    fn typed_value(&mut self) -> Option<()> {
        let code = self.ahead().peek();
        let name = self.aside(Self::type_)?;
        if self.input.at("S") {
            self.out.push(&name)?;
        }
        self.value(code)
    }

    /// `type_code` is the first letter of the value's type, where that is known.
    fn value(&mut self, type_code: Option<u8>) -> Option<()> {
        self.descend(|this| {
            if this.input.at_digit() {
                return this.integer(type_code);
            }
            match this.input.letter()? {
                b'n' => this.out.push("null"),
                b'i' => this.integer(type_code),
                b'N' => {
                    this.out.push("-")?;
                    this.integer(type_code)
                }
                b'e' => this.float(),
                b'c' => {
                    this.float()?;
                    this.input.expect("c")?;
                    this.out.push("+")?;
                    this.float()?;
                    this.out.push("i")
                }
                b'a' => this.string(""),
                b'w' => this.string("w"),
                b'd' => this.string("d"),
                b'A' if type_code == Some(b'H') => this.counted_list("[", Self::key_and_value, "]"),
                b'A' => this.counted_list("[", |this| this.value(None), "]"),
                b'S' => this.counted_list("(", |this| this.value(None), ")"),
                b'f' => this.alias(),
                _ => None,
            }
        })
    }

    fn key_and_value(&mut self) -> Option<()> {
        self.value(None)?;
        self.out.push(":")?;
        self.value(None)
    }

    fn integer(&mut self, type_code: Option<u8>) -> Option<()> {
        let value = self.decimal()?;
        match (type_code, u8::try_from(value)) {
            (Some(b'b'), _) => write!(self.out, "{}", value != 0),
            (Some(b'a'), Ok(ascii @ b' '..=b'~')) => write!(self.out, "'{}'", char::from(ascii)),
            (Some(b'a'), _) => write!(self.out, "'\\x{value:02x}'"),
            (Some(b'u'), _) => write!(self.out, "'\\u{value:04x}'"),
            (Some(b'w'), _) => write!(self.out, "'\\U{value:08x}'"),
            (Some(b'h' | b't' | b'k'), _) => write!(self.out, "{value}u"),
            (Some(b'l'), _) => write!(self.out, "{value}L"),
            (Some(b'm'), _) => write!(self.out, "{value}uL"),
            _ => write!(self.out, "{value}"),
        }
        .ok()
    }

    fn float(&mut self) -> Option<()> {
        if let Some(special) =
            self.input
                .lookup(&[("NAN", "NaN"), ("INF", "Inf"), ("NINF", "-Inf")])
        {
            return self.out.push(special);
        }
        let sign = self.sign();
        let digits = self.input.take_while(u8::is_ascii_hexdigit);
        self.budget.spend(digits.len())?;
        let (whole, fraction) = digits.split_at_checked(1)?;
        self.input.expect("P")?;
        let (exponent_sign, exponent) = (self.sign(), self.decimal()?);
        write!(
            self.out,
            "{sign}0x{whole}.{fraction}p{exponent_sign}{exponent}"
        )
        .ok()
    }

    fn sign(&mut self) -> &'a str {
        if self.input.eat("N") { "-" } else { "" }
    }

    fn string(&mut self, suffix: &str) -> Option<()> {
        let len = self.decimal()?;
        self.input.expect("_")?;
        self.out.push("\"")?;
        for _ in 0..len {
            self.budget.spend(1)?;
            match u8::from_str_radix(self.input.take(2)?, 16).ok()? {
                ascii @ b' '..=b'~' => self.out.write_char(char::from(ascii)),
                other => write!(self.out, "{}", other.escape_ascii()),
            }
            .ok()?;
        }
        write!(self.out, "\"{suffix}").ok()
    }
}
