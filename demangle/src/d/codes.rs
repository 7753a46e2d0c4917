//! What the fixed codes of the D mangling stand for.

pub(super) const BASIC_TYPES: &[(&str, &str)] = &[
    ("v", "void"),
    ("g", "byte"),
    ("h", "ubyte"),
    ("s", "short"),
    ("t", "ushort"),
    ("i", "int"),
    ("k", "uint"),
    ("l", "long"),
    ("m", "ulong"),
    ("zi", "cent"),
    ("zk", "ucent"),
    ("f", "float"),
    ("d", "double"),
    ("e", "real"),
    ("o", "ifloat"),
    ("p", "idouble"),
    ("j", "ireal"),
    ("q", "cfloat"),
    ("r", "cdouble"),
    ("c", "creal"),
    ("b", "bool"),
    ("a", "char"),
    ("u", "wchar"),
    ("w", "dchar"),
    ("n", "typeof(null)"),
    ("Nn", "noreturn"),
];

pub(super) const MODIFIERS: &[(&str, &str)] = &[
    ("x", "const"),
    ("y", "immutable"),
    ("O", "shared"),
    ("Ng", "inout"),
];

pub(super) const CONVENTIONS: &[(&str, &str)] = &[
    ("F", ""),
    ("U", "extern(C) "),
    ("W", "extern(Windows) "),
    ("R", "extern(C++) "),
    ("Y", "extern(Objective-C) "),
];

pub(super) const ATTRIBUTES: &[(&str, &str)] = &[
    ("Na", "pure"),
    ("Nb", "nothrow"),
    ("Nc", "ref"),
    ("Nd", "@property"),
    ("Ne", "@trusted"),
    ("Nf", "@safe"),
    ("Ni", "@nogc"),
    ("Nj", "return"),
    ("Nl", "scope"),
    ("Nm", "@live"),
];

pub(super) const STORAGE_CLASSES: &[(&str, &str)] = &[
    ("M", "scope "),
    ("Nk", "return "),
    ("I", "in "),
    ("J", "out "),
    ("K", "ref "),
    ("L", "lazy "),
];

/// The ends of a parameter list.
pub(super) const CLOSERS: &[(&str, &str)] = &[("Z", ""), ("X", "..."), ("Y", ", ...")];

/// Data that the compiler makes, by the last component of its name.
pub(super) const GENERATED: &[(&str, &str)] = &[
    (".__init", "initializer for "),
    (".__vtbl", "vtable for "),
    (".__Class", "ClassInfo for "),
    (".__Interface", "Interface for "),
    (".__ModuleInfo", "ModuleInfo for "),
];
