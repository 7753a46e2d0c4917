//! `vmprof report`: where the cost went, as a table or a tree. Several events stand side by side in a
//! table, and have a tree each.

mod causes;
mod keyed;
mod layout;
mod regions;
pub(crate) mod rows;
mod sections;
mod side_by_side;
mod states;
mod text;
mod tree;
mod unnamed;

pub use self::causes::{Cause, CauseReport};
pub use self::layout::{Layout, SortKey};
pub use self::regions::RegionReport;
pub use self::rows::{Grouping, Row, Subject};
pub use self::sections::{Report, View};
