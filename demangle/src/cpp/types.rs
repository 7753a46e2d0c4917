//! The grammar of C++ types.

use super::codes;
use super::parser::{Parser, cv_qualifiers};
use super::tree::Part::{Number, Text};
use super::tree::{Node, Part, Reference, Signature};
use crate::limits::Recursive;

impl<'a> Parser<'a> {
    pub(super) fn type_(&mut self) -> Option<Part<'a>> {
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

    pub(super) fn decltype(&mut self) -> Option<Part<'a>> {
        self.input.take(2)?;
        self.between("decltype (", Self::expressions, ")")
    }

    pub(super) fn reference(&mut self) -> Option<Reference> {
        self.input
            .lookup(&[("R", Reference::Lvalue), ("O", Reference::Rvalue)])
    }
}
