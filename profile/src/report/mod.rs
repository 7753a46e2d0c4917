//! `vmprof report`: where the cost went, as a table or a tree, with a section for each event.

pub(crate) mod rows;
mod sections;
mod text;
mod tree;

pub use self::rows::{Grouping, Row, Subject};
pub use self::sections::{Report, View};
