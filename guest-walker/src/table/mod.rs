//! A user program's unwind rules, flattened into one sorted table.
//!
//! The rules come from Go's function table, `.eh_frame` and `.debug_frame`, in that order of
//! preference. For code that none of them covers they are inferred from the instructions.

mod build;
mod dwarf;
mod entry_point;
mod gaps;
mod generated;
mod go;
mod go_functions;
mod go_layout;
mod go_switch;
mod guess;
mod infer;
mod instruction;
mod program;
mod rows;
pub(crate) mod rule;
mod stack_state;
mod stored;
mod survey;

pub use build::TableError;
pub use stored::UnwindTable;
