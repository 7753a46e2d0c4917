//! `vmprof annotate`: where in one function its cost lies.

mod code;
mod script;

pub use self::code::{AnnotateError, Annotation};
pub use self::script::ScriptAnnotation;

/// A longer function is shown only around its samples, unless all of it is asked for.
const LONG_FUNCTION: usize = 300;
const CONTEXT: usize = 6;
