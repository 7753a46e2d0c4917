//! `vmprof annotate`: where in one function its cost lies.

mod code;
pub(crate) mod excerpt;
pub(crate) mod listing;
mod script;

pub use self::code::{AnnotateError, Annotation};
pub use self::script::ScriptAnnotation;
