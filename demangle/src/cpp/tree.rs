//! A parsed C++ name.

/// Far more than a compiler puts around one component. Longer chains would take quadratic time.
const MAX_WRAPPERS: usize = 32;

pub(super) struct Tree<'a> {
    pub(super) nodes: Vec<Node<'a>>,
    pub(super) root: Part<'a>,
}

/// A piece of a name. Substitutions share nodes, which refer only to earlier ones.
#[derive(Clone, Copy)]
pub(super) enum Part<'a> {
    Text(&'a str),
    Number(usize),
    /// An index in [`Tree::nodes`].
    Node(usize),
}

pub(super) enum Node<'a> {
    /// Parts with nothing between them.
    Run(Vec<Part<'a>>),
    /// Parts with commas between them.
    List(Vec<Part<'a>>),
    /// `scope::name`.
    Nested {
        scope: Part<'a>,
        name: Part<'a>,
    },
    /// An entity inside a function, with the qualifiers that it has if it is a method.
    Local {
        function: Part<'a>,
        entity: Part<'a>,
        qualifiers: Qualifiers,
    },
    /// A name with an ABI tag or a module, which its constructors do not repeat.
    Labelled {
        name: Part<'a>,
        label: Part<'a>,
    },
    Module(Part<'a>),
    Template {
        name: Part<'a>,
        arguments: Vec<Part<'a>>,
    },
    /// A constructor or a destructor.
    Structor {
        prefix: &'static str,
        class: Part<'a>,
    },
    /// The name of an operator that converts to this type.
    Conversion(Part<'a>),
    Lambda {
        head: Vec<Declaration<'a>>,
        parameters: Vec<Part<'a>>,
        number: usize,
    },
    /// A function that is named in full.
    Function {
        name: Part<'a>,
        signature: Signature<'a>,
    },
    FunctionType {
        result: Part<'a>,
        signature: Signature<'a>,
        exceptions: Part<'a>,
    },
    Qualified(Part<'a>, Qualifiers),
    Pointer(Part<'a>),
    Reference(Part<'a>, Reference),
    MemberPointer {
        class: Part<'a>,
        member: Part<'a>,
    },
    Array {
        element: Part<'a>,
        len: Part<'a>,
    },
    /// A template parameter. A substitution can repeat it under another template, so it is looked
    /// up only when it is printed.
    Parameter(usize),
    /// The arguments of a parameter pack.
    Pack(Vec<Part<'a>>),
    /// A pattern, repeated for each argument of the pack in it.
    Expansion(Part<'a>),
}

pub(super) struct Signature<'a> {
    pub(super) parameters: Vec<Part<'a>>,
    pub(super) qualifiers: Qualifiers,
}

/// A template parameter in the head of a lambda.
pub(super) struct Declaration<'a> {
    /// What stands before its name, such as `typename`.
    pub(super) kind: Part<'a>,
    /// Its name less its position, such as `$T`, for the source's name is not mangled.
    pub(super) stem: &'static str,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Qualifiers {
    pub(super) constant: bool,
    pub(super) volatile: bool,
    pub(super) restrict: bool,
    pub(super) reference: Option<Reference>,
}

/// In the order in which references collapse: the lesser wins.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Reference {
    Lvalue,
    Rvalue,
}

pub(super) fn node<'t, 'a>(nodes: &'t [Node<'a>], part: Part<'a>) -> Option<&'t Node<'a>> {
    match part {
        Part::Node(index) => nodes.get(index),
        Part::Text(_) | Part::Number(_) => None,
    }
}

/// The last component of a name, and the template arguments that follow it.
pub(super) fn last_component<'t, 'a>(
    nodes: &'t [Node<'a>],
    mut part: Part<'a>,
) -> (Part<'a>, Option<&'t [Part<'a>]>) {
    let mut found = None;
    for _ in 0..MAX_WRAPPERS {
        part = match node(nodes, part) {
            Some(Node::Template { name, arguments }) => {
                found = found.or(Some(arguments.as_slice()));
                *name
            }
            Some(
                Node::Nested { name, .. }
                | Node::Labelled { name, .. }
                | Node::Local { entity: name, .. },
            ) => *name,
            _ => break,
        };
    }
    (part, found)
}
