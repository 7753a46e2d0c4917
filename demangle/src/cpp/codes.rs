//! What the fixed codes of the C++ mangling stand for.

/// No substitution refers to these.
pub(super) const BUILTIN_TYPES: &[(&str, &str)] = &[
    ("v", "void"),
    ("w", "wchar_t"),
    ("b", "bool"),
    ("c", "char"),
    ("a", "signed char"),
    ("h", "unsigned char"),
    ("s", "short"),
    ("t", "unsigned short"),
    ("i", "int"),
    ("j", "unsigned int"),
    ("l", "long"),
    ("m", "unsigned long"),
    ("x", "long long"),
    ("y", "unsigned long long"),
    ("n", "__int128"),
    ("o", "unsigned __int128"),
    ("f", "float"),
    ("d", "double"),
    ("e", "long double"),
    ("g", "__float128"),
    ("z", "..."),
    ("Dd", "decimal64"),
    ("De", "decimal128"),
    ("Df", "decimal32"),
    ("Dh", "half"),
    ("Di", "char32_t"),
    ("Ds", "char16_t"),
    ("Du", "char8_t"),
    ("Da", "auto"),
    ("Dc", "decltype(auto)"),
    ("Dn", "std::nullptr_t"),
    ("DF16b", "std::bfloat16_t"),
];

/// Each name in `std`, and the arguments that are spelt after it.
pub(super) const STANDARD_NAMES: &[(&str, (&str, &str))] = &[
    ("Sa", ("allocator", "")),
    ("Sb", ("basic_string", "")),
    ("Ss", ("string", "")),
    ("So", ("ostream", "")),
    ("Si", ("basic_istream", CHAR_STREAM)),
    ("Sd", ("basic_iostream", CHAR_STREAM)),
];

const CHAR_STREAM: &str = "char, std::char_traits<char>";

/// Operators that stand before one operand.
pub(super) const UNARY_OPERATORS: &[(&str, &str)] = &[
    ("ps", "+"),
    ("ng", "-"),
    ("ad", "&"),
    ("de", "*"),
    ("co", "~"),
    ("nt", "!"),
    ("aw", " co_await"),
];

/// Operators that stand between two operands.
pub(super) const BINARY_OPERATORS: &[(&str, &str)] = &[
    ("pl", "+"),
    ("mi", "-"),
    ("ml", "*"),
    ("dv", "/"),
    ("rm", "%"),
    ("an", "&"),
    ("or", "|"),
    ("eo", "^"),
    ("aS", "="),
    ("pL", "+="),
    ("mI", "-="),
    ("mL", "*="),
    ("dV", "/="),
    ("rM", "%="),
    ("aN", "&="),
    ("oR", "|="),
    ("eO", "^="),
    ("ls", "<<"),
    ("rs", ">>"),
    ("lS", "<<="),
    ("rS", ">>="),
    ("eq", "=="),
    ("ne", "!="),
    ("lt", "<"),
    ("gt", ">"),
    ("le", "<="),
    ("ge", ">="),
    ("ss", "<=>"),
    ("aa", "&&"),
    ("oo", "||"),
    ("cm", ","),
    ("pm", "->*"),
    ("ds", ".*"),
];

/// Operators with a grammar of their own in an expression.
pub(super) const OTHER_OPERATORS: &[(&str, &str)] = &[
    ("nw", " new"),
    ("na", " new[]"),
    ("dl", " delete"),
    ("da", " delete[]"),
    ("pp", "++"),
    ("mm", "--"),
    ("pt", "->"),
    ("cl", "()"),
    ("ix", "[]"),
    ("qu", "?"),
];

/// Keywords that are applied to a type.
pub(super) const TYPE_KEYWORDS: &[(&str, &str)] =
    &[("st", "sizeof ("), ("at", "alignof ("), ("ti", "typeid (")];

/// Keywords that are applied to an expression.
pub(super) const VALUE_KEYWORDS: &[(&str, &str)] = &[
    ("sz", "sizeof ("),
    ("az", "alignof ("),
    ("te", "typeid ("),
    ("nx", "noexcept ("),
    ("sZ", "sizeof...("),
    ("tw", "throw ("),
    ("dl", "delete ("),
    ("da", "delete[] ("),
    ("pp_", "++("),
    ("mm_", "--("),
];

/// Each is followed by a type and an expression.
pub(super) const CASTS: &[(&str, &str)] = &[
    ("dc", "dynamic_cast<"),
    ("sc", "static_cast<"),
    ("cc", "const_cast<"),
    ("rc", "reinterpret_cast<"),
];

/// What the compiler makes for a type, as the text before and after the type.
pub(super) const TYPE_DATA: &[(&str, (&str, &str))] = &[
    ("TV", ("{vtable(", ")}")),
    ("TT", ("{vtt(", ")}")),
    ("TI", ("typeinfo for ", "")),
    ("TS", ("typeinfo name for ", "")),
    ("TF", ("typeinfo fn for ", "")),
];

/// What the compiler makes for a variable.
pub(super) const VARIABLE_HELPERS: &[(&str, &str)] = &[
    ("GV", "guard variable for "),
    ("TH", "TLS init function for "),
    ("TW", "TLS wrapper function for "),
];

/// What the compiler makes of a function.
pub(super) const FUNCTION_COPIES: &[(&str, &str)] = &[
    ("GTt", "transaction clone for "),
    ("GTn", "non-transaction clone for "),
    ("GA", "hidden alias for "),
];
