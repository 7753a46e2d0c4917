//! The grammar of C++ expressions, which occur in template arguments and constraints.

use super::codes;
use super::parser::{Dialect, Parser, cv_qualifiers};
use super::tree::Part::{Number, Text};
use super::tree::{Node, Part};
use crate::limits::Recursive;

impl<'a> Parser<'a> {
    pub(super) fn expressions(&mut self) -> Option<Part<'a>> {
        self.list("E", Self::expression)
    }

    fn operand(&mut self) -> Option<Part<'a>> {
        self.between("(", Self::expression, ")")
    }

    pub(super) fn expression(&mut self) -> Option<Part<'a>> {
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
    pub(super) fn literal(&mut self) -> Option<Part<'a>> {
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
