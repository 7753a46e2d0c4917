//! `vmprof check`, and `diff --by region`: a verdict on each cost. `docs/comparing.md` gives the rules.

mod budget;
mod error;
mod estimate;
mod markdown;
mod row;
mod rules;
mod runs;
mod text;
mod verdicts;
mod whole;
mod wording;

pub use self::error::{CheckError, GateError};
pub use self::rules::{Budget, Limit, Rules};
pub use self::verdicts::{Gate, Judgement};
pub use self::whole::{Check, Limits};
