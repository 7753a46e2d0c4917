//! The grammar of mangled C++, read in one pass.

use super::codes;
use super::tree::Part::{Number, Text};
use super::tree::{self, Declaration, Node, Part, Qualifiers, Reference, Signature, Tree};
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

/// Parses what follows `_Z`.
pub(super) fn parse(encoding: &str, dialect: Dialect) -> Option<Tree<'_>> {
    let mut parser = Parser {
        input: Cursor::new(encoding),
        dialect,
        nodes: Vec::new(),
        substitutions: Vec::new(),
        in_conversion: false,
        budget: Budget::default(),
    };
    let root = parser.symbol()?;
    // A suffix marks a clone, such as `.isra.0`, or a part of a coroutine, such as `.resume`.
    let whole = parser.input.rest().is_empty() || parser.input.at(".");
    whole.then_some(Tree {
        nodes: parser.nodes,
        root,
    })
}

struct Parser<'a> {
    input: Cursor<'a>,
    dialect: Dialect,
    nodes: Vec<Node<'a>>,
    substitutions: Vec<Part<'a>>,
    /// In `operator T<int>`, the arguments are the operator's and not those of `T`.
    in_conversion: bool,
    budget: Budget,
}

impl Recursive for Parser<'_> {
    fn budget(&mut self) -> &mut Budget {
        &mut self.budget
    }
}

/// Building the tree.
impl<'a> Parser<'a> {
    fn add(&mut self, node: Node<'a>) -> Part<'a> {
        self.nodes.push(node);
        Part::Node(self.nodes.len() - 1)
    }

    fn run(&mut self, parts: &[Part<'a>]) -> Part<'a> {
        self.add(Node::Run(parts.to_vec()))
    }

    /// Reads one thing, and puts text around it.
    fn between(
        &mut self,
        before: &'a str,
        read: impl FnOnce(&mut Self) -> Option<Part<'a>>,
        after: &'a str,
    ) -> Option<Part<'a>> {
        let part = read(self)?;
        Some(self.run(&[Text(before), part, Text(after)]))
    }

    fn within(&mut self, scope: Option<Part<'a>>, name: Part<'a>) -> Part<'a> {
        scope.map_or(name, |scope| self.add(Node::Nested { scope, name }))
    }

    fn remember(&mut self, part: Part<'a>) -> Part<'a> {
        self.substitutions.push(part);
        part
    }

    fn until<T>(&mut self, end: &str, read: fn(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        let mut items = Vec::new();
        while !self.input.eat(end) {
            items.push(read(self)?);
        }
        Some(items)
    }

    fn list(&mut self, end: &str, read: fn(&mut Self) -> Option<Part<'a>>) -> Option<Part<'a>> {
        let items = self.until(end, read)?;
        Some(self.add(Node::List(items)))
    }

    fn is_module(&self, part: Part<'a>) -> bool {
        matches!(tree::node(&self.nodes, part), Some(Node::Module(_)))
    }
}

/// Symbols.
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
    fn encoding(&mut self) -> Option<Part<'a>> {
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

    fn parameters(&mut self) -> Option<Vec<Part<'a>>> {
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
    fn requires_clause(&mut self) -> Option<()> {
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

    fn sign(&mut self) -> Part<'a> {
        Text(if self.input.eat("n") { "-" } else { "" })
    }
}

/// Names.
impl<'a> Parser<'a> {
    fn plain_name(&mut self) -> Option<Part<'a>> {
        Some(self.name()?.0)
    }

    /// A name, and the qualifiers that it has if it is a method's.
    fn name(&mut self) -> Option<(Part<'a>, Qualifiers)> {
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
    fn module(&mut self, mut module: Option<Part<'a>>) -> Option<Option<Part<'a>>> {
        while self.input.eat("W") {
            let separator = Text(if self.input.eat("P") { ":" } else { "." });
            let name = Text(self.input.counted()?);
            let path = module.map_or(name, |outer| self.run(&[outer, separator, name]));
            let path = self.add(Node::Module(path));
            module = Some(self.remember(path));
        }
        Some(module)
    }

    fn source_name(&mut self) -> Option<Part<'a>> {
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

    fn operator_name(&mut self) -> Option<Part<'a>> {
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

    fn substitution(&mut self) -> Option<Part<'a>> {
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

    /// Like [`Cursor::index`], in base 36.
    fn sequence_number(&mut self) -> Option<usize> {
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

/// Templates.
impl<'a> Parser<'a> {
    /// Gives `name` its template arguments, if they come next.
    fn with_arguments(&mut self, name: Part<'a>) -> Option<Part<'a>> {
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

    fn template_argument(&mut self) -> Option<Part<'a>> {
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

    fn template_parameter(&mut self) -> Option<Part<'a>> {
        self.input.expect("T")?;
        // Levels occur in constraints and lambdas, where the position is all that is printed.
        if self.input.eat("L") {
            self.input.index()?;
        }
        let index = self.input.index()?;
        Some(self.add(Node::Parameter(index)))
    }

    fn at_declaration(&self) -> bool {
        let mut ahead = self.input;
        ahead.eat("T") && ahead.at_any("ykntp")
    }

    fn declaration(&mut self) -> Option<Declaration<'a>> {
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

/// Types.
impl<'a> Parser<'a> {
    fn type_(&mut self) -> Option<Part<'a>> {
        if let Some(name) = self.input.lookup(codes::BUILTIN_TYPES) {
            return Some(Text(name));
        }
        self.descend(|this| {
            if this.input.eat("DF") {
                let bits = Number(this.input.number()?);
                let extended = this.input.lookup(&[("_", ""), ("x", "x")])?;
                return Some(this.run(&[Text("_Float"), bits, Text(extended)]));
            }
            if this.input.at("S") && !this.input.at("St") {
                let start = this.input;
                let known = this.substitution()?;
                if !this.is_module(known) && !this.input.at("I") {
                    return Some(known);
                }
                // It only begins a longer name.
                this.input = start;
            }
            let new = this.new_type()?;
            Some(this.remember(new))
        })
    }

    /// A type that is spelt out, and to which a substitution can then refer.
    fn new_type(&mut self) -> Option<Part<'a>> {
        let mut ahead = self.input;
        cv_qualifiers(&mut ahead);
        if ahead.at("F") || (ahead.eat("D") && ahead.at_any("oOwx")) {
            return self.function_type();
        }
        if let Some(kind) = self.reference() {
            let target = self.type_()?;
            return Some(self.add(Node::Reference(target, kind)));
        }
        if let Some(suffix) = self.input.lookup(&[("C", " complex"), ("G", " imaginary")]) {
            return self.between("", Self::type_, suffix);
        }
        let node = match self.input.rest().as_bytes() {
            [b'r' | b'V' | b'K', ..] => {
                let qualifiers = cv_qualifiers(&mut self.input);
                Node::Qualified(self.type_()?, qualifiers)
            }
            [b'D', b't' | b'T', ..] => return self.decltype(),
            [b'U', b'0'..=b'9', ..] | [b'u', ..] => return self.vendor_type(),
            [b'T', b's' | b'u' | b'e', ..] => {
                self.input.take(2)?;
                return self.plain_name();
            }
            [b'T', ..] => {
                let parameter = self.template_parameter()?;
                if self.in_conversion || !self.input.at("I") {
                    return Some(parameter);
                }
                self.remember(parameter);
                return self.with_arguments(parameter);
            }
            _ if self.input.eat("P") => Node::Pointer(self.type_()?),
            _ if self.input.eat("M") => Node::MemberPointer {
                class: self.type_()?,
                member: self.type_()?,
            },
            _ if self.input.eat("A") => Node::Array {
                len: self.dimension()?,
                element: self.type_()?,
            },
            _ if self.input.eat("Dp") => Node::Expansion(self.type_()?),
            _ if self.input.eat("Dv") => {
                self.input.eat("_");
                let len = self.dimension()?;
                Node::Run(vec![self.type_()?, Text(" __vector("), len, Text(")")])
            }
            _ if self.input.eat("DB") => return self.between("_BitInt(", Self::dimension, ")"),
            _ if self.input.eat("DU") => {
                return self.between("unsigned _BitInt(", Self::dimension, ")");
            }
            _ if self.input.eat("Dk") => return self.between("", Self::plain_name, " auto"),
            _ if self.input.eat("DK") => {
                return self.between("", Self::plain_name, " decltype(auto)");
            }
            [b'0'..=b'9' | b'N' | b'Z' | b'S' | b'W' | b'U' | b'L', ..] => {
                return self.plain_name();
            }
            _ => return None,
        };
        Some(self.add(node))
    }

    /// A compiler's own type (`u`), or its own qualifier of a type (`U`).
    fn vendor_type(&mut self) -> Option<Part<'a>> {
        let is_qualifier = self.input.letter()? == b'U';
        let name = self.source_name()?;
        let name = self.with_arguments(name)?;
        if !is_qualifier {
            return Some(name);
        }
        let qualified = self.type_()?;
        Some(self.run(&[qualified, Text(" "), name]))
    }

    fn dimension(&mut self) -> Option<Part<'a>> {
        let len = if self.input.at_digit() || self.input.at("_") {
            Text(self.input.digits())
        } else {
            self.expression()?
        };
        self.input.expect("_").map(|()| len)
    }

    fn function_type(&mut self) -> Option<Part<'a>> {
        let mut qualifiers = cv_qualifiers(&mut self.input);
        let exceptions = if self.input.eat("Do") {
            Text(" noexcept")
        } else if self.input.eat("DO") {
            self.between(" noexcept(", Self::expressions, ")")?
        } else if self.input.eat("Dw") {
            self.between(" throw(", |this| this.list("E", Self::type_), ")")?
        } else {
            Text("")
        };
        // Neither `transaction_safe` nor `extern "C"` is printed.
        self.input.eat("Dx");
        self.input.expect("F")?;
        self.input.eat("Y");
        let result = self.type_()?;
        let parameters = self.parameters()?;
        qualifiers.reference = self.reference();
        self.input.expect("E")?;
        let signature = Signature {
            parameters,
            qualifiers,
        };
        Some(self.add(Node::FunctionType {
            result,
            signature,
            exceptions,
        }))
    }

    fn decltype(&mut self) -> Option<Part<'a>> {
        self.input.take(2)?;
        self.between("decltype (", Self::expressions, ")")
    }

    fn reference(&mut self) -> Option<Reference> {
        self.input
            .lookup(&[("R", Reference::Lvalue), ("O", Reference::Rvalue)])
    }
}

/// Expressions.
impl<'a> Parser<'a> {
    fn expressions(&mut self) -> Option<Part<'a>> {
        self.list("E", Self::expression)
    }

    fn operand(&mut self) -> Option<Part<'a>> {
        self.between("(", Self::expression, ")")
    }

    fn expression(&mut self) -> Option<Part<'a>> {
        self.descend(|this| {
            if let Some(keyword) = this.input.lookup(codes::TYPE_KEYWORDS) {
                return this.between(keyword, Self::type_, ")");
            }
            if let Some(keyword) = this.input.lookup(codes::VALUE_KEYWORDS) {
                return this.between(keyword, Self::expression, ")");
            }
            if this.input.eat("adL") {
                return this.between("&", Self::literal, "");
            }
            if let Some(sign) = this.input.lookup(codes::UNARY_OPERATORS) {
                return this.between(sign.trim_start(), Self::operand, "");
            }
            if let Some(sign) = this.input.lookup(codes::BINARY_OPERATORS) {
                let parts = [this.operand()?, Text(sign), this.operand()?];
                let operation = this.run(&parts);
                // A bare `>` would seem to close the template's arguments.
                return Some(if sign == ">" {
                    this.run(&[Text("("), operation, Text(")")])
                } else {
                    operation
                });
            }
            if let Some(cast) = this.input.lookup(codes::CASTS) {
                let parts = [Text(cast), this.type_()?, Text(">"), this.operand()?];
                return Some(this.run(&parts));
            }
            match this.input.rest().as_bytes() {
                [b'T', ..] => {
                    let parameter = this.template_parameter()?;
                    this.with_arguments(parameter)
                }
                [b'f', b'p', ..] | [b'f', b'L', b'0'..=b'9', ..] => this.function_parameter(),
                [b'0'..=b'9', ..] | [b'o' | b'd', b'n', ..] => this.member_name(),
                _ if this.input.eat("L") => this.literal(),
                _ if this.input.eat("u") => {
                    let parts = [
                        this.source_name()?,
                        Text("("),
                        this.list("E", Self::template_argument)?,
                        Text(")"),
                    ];
                    Some(this.run(&parts))
                }
                _ => this.compound_expression(),
            }
        })
    }

    fn compound_expression(&mut self) -> Option<Part<'a>> {
        let parts = match self.input.take(2)? {
            "sr" => return self.scoped_name(),
            "sp" => {
                let pattern = self.expression()?;
                return Some(self.add(Node::Expansion(pattern)));
            }
            "gs" => vec![Text("::"), self.expression()?],
            "pp" => vec![self.operand()?, Text("++")],
            "mm" => vec![self.operand()?, Text("--")],
            "cl" | "cp" => vec![self.operand()?, Text("("), self.expressions()?, Text(")")],
            "ix" => vec![self.operand()?, Text("["), self.expression()?, Text("]")],
            "qu" => vec![
                self.operand()?,
                Text("?"),
                self.operand()?,
                Text(" : "),
                self.operand()?,
            ],
            "dt" => vec![self.expression()?, Text("."), self.expression()?],
            "pt" => vec![self.expression()?, Text("->"), self.expression()?],
            "cv" => {
                let target = self.type_()?;
                let values = if self.input.eat("_") {
                    self.expressions()?
                } else {
                    self.expression()?
                };
                vec![Text("("), target, Text(")("), values, Text(")")]
            }
            "tl" => vec![self.type_()?, Text("{"), self.expressions()?, Text("}")],
            "il" => vec![Text("{"), self.expressions()?, Text("}")],
            "di" => vec![
                Text("."),
                self.source_name()?,
                Text(" = "),
                self.expression()?,
            ],
            "dx" => vec![
                Text("["),
                self.expression()?,
                Text("] = "),
                self.expression()?,
            ],
            "dX" => vec![
                Text("["),
                self.expression()?,
                Text(" ... "),
                self.expression()?,
                Text("] = "),
                self.expression()?,
            ],
            "sP" => vec![
                Text("sizeof...("),
                self.list("E", Self::template_argument)?,
                Text(")"),
            ],
            "tr" => vec![Text("throw")],
            "nw" => return self.between("new ", Self::allocation, ""),
            "na" => return self.between("new[] ", Self::allocation, ""),
            "so" => return self.subobject(),
            "mc" => {
                let parts = vec![Text("("), self.type_()?, Text(")"), self.operand()?];
                self.sign();
                self.input.digits();
                self.input.expect("E").map(|()| parts)?
            }
            code @ ("fl" | "fr" | "fL" | "fR") => return self.fold(code),
            "rq" => return self.between("requires {", Self::requirements, " }"),
            "rQ" => vec![
                Text("requires ("),
                self.list("_", Self::type_)?,
                Text(") {"),
                self.requirements()?,
                Text(" }"),
            ],
            _ => return None,
        };
        Some(self.add(Node::Run(parts)))
    }

    fn allocation(&mut self) -> Option<Part<'a>> {
        let mut parts = Vec::new();
        if !self.input.eat("_") {
            parts.extend([Text("("), self.list("_", Self::expression)?, Text(") ")]);
        }
        parts.push(self.type_()?);
        if self.input.eat("pi") {
            parts.extend([Text("("), self.expressions()?, Text(")")]);
        } else if !self.input.eat("E") {
            parts.push(self.expression()?);
        }
        Some(self.add(Node::Run(parts)))
    }

    /// A part of an object, as a template's argument.
    fn subobject(&mut self) -> Option<Part<'a>> {
        let (kind, object, sign) = (self.type_()?, self.expression()?, self.sign());
        let offset = Number(self.input.number().unwrap_or(0));
        while self.input.eat("_") {
            self.input.digits();
        }
        self.input.eat("p");
        self.input.expect("E")?;
        Some(self.run(&[
            object,
            Text(".<"),
            kind,
            Text(" at offset "),
            sign,
            offset,
            Text(">"),
        ]))
    }

    fn fold(&mut self, code: &str) -> Option<Part<'a>> {
        let sign = Text(self.input.lookup(codes::BINARY_OPERATORS)?);
        let (first, dots) = (self.operand()?, Text("..."));
        let parts = match code {
            "fl" => vec![dots, sign, first],
            "fr" => vec![first, sign, dots],
            _ => vec![first, sign, dots, sign, self.operand()?],
        };
        self.between("(", |this| Some(this.add(Node::Run(parts))), ")")
    }

    fn requirements(&mut self) -> Option<Part<'a>> {
        let requirements = self.until("E", |this| match this.input.letter()? {
            b'T' => this.between(" typename ", Self::type_, ";"),
            b'Q' => this.between(" requires ", Self::expression, ";"),
            b'X' => {
                let mut parts = vec![Text(" {"), this.expression()?, Text("}")];
                if this.input.eat("N") {
                    parts.push(Text(" noexcept"));
                }
                if this.input.eat("R") {
                    parts.extend([Text(" -> "), this.plain_name()?]);
                }
                parts.push(Text(";"));
                Some(this.add(Node::Run(parts)))
            }
            _ => None,
        })?;
        Some(self.add(Node::Run(requirements)))
    }

    fn function_parameter(&mut self) -> Option<Part<'a>> {
        if self.input.eat("fpT") {
            return Some(Text("this"));
        }
        if self.input.take(2)? == "fL" {
            self.input.number()?;
            self.input.expect("p")?;
        }
        cv_qualifiers(&mut self.input);
        let number = Number(self.input.index()? + 1);
        Some(self.run(&[Text("{parm#"), number, Text("}")]))
    }

    /// What follows `sr`: a name whose scope depends on a template parameter.
    fn scoped_name(&mut self) -> Option<Part<'a>> {
        let mut ahead = self.input;
        let starts_with_type = ahead.eat("N") && ahead.at_any("TDS") && !ahead.at("St");
        let scope = if self.dialect == Dialect::Clang && (starts_with_type || self.input.at_digit())
        {
            let mut scope = if self.input.eat("N") {
                self.type_()?
            } else {
                self.member_name()?
            };
            while !self.input.eat("E") {
                let name = self.member_name()?;
                scope = self.within(Some(scope), name);
            }
            scope
        } else {
            self.type_()?
        };
        let name = self.member_name()?;
        Some(self.within(Some(scope), name))
    }

    fn member_name(&mut self) -> Option<Part<'a>> {
        let name = if self.input.eat("dn") {
            let class = if self.input.at_digit() {
                self.source_name()?
            } else {
                self.type_()?
            };
            self.run(&[Text("~"), class])
        } else if self.input.at_digit() {
            self.source_name()?
        } else {
            self.input.eat("on");
            self.operator_name()?
        };
        self.with_arguments(name)
    }

    /// What follows `L`.
    fn literal(&mut self) -> Option<Part<'a>> {
        if self.input.eat("_Z") || self.input.eat("Z") {
            let entity = self.encoding()?;
            return self.input.expect("E").map(|()| entity);
        }
        let (kind, sign) = (self.type_()?, self.sign());
        let value = self
            .input
            .take_while(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f' | b'_'));
        self.input.expect("E")?;
        Some(match (kind, value) {
            (Text("std::nullptr_t"), _) => Text("nullptr"),
            (Text("bool"), "0") => Text("false"),
            (Text("bool"), "1") => Text("true"),
            (_, "") => kind,
            (Text("int"), _) => self.run(&[sign, Text(value)]),
            (Text("float" | "double" | "long double" | "__float128"), _) => {
                self.run(&[Text("("), kind, Text(")["), Text(value), Text("]")])
            }
            _ => self.run(&[Text("("), kind, Text(")"), sign, Text(value)]),
        })
    }
}

fn cv_qualifiers(input: &mut Cursor<'_>) -> Qualifiers {
    Qualifiers {
        restrict: input.eat("r"),
        volatile: input.eat("V"),
        constant: input.eat("K"),
        reference: None,
    }
}
