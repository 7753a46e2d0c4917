//! What a page is made of.

use crate::analysis::measure::Measure;
use crate::read::{Recording, Sample, Symbol};

/// A recording's part in a page. In a comparison the new one comes first.
pub(crate) struct Run<'a> {
    pub recording: &'a Recording,
    pub samples: Vec<&'a Sample>,
    /// Those of its samples, in order.
    pub events: Vec<u16>,
    /// What a weight of 1 costs.
    pub scale: f64,
}

/// What a comparison has found of its two runs.
pub(crate) struct Contrast<'a> {
    /// The name under which a function is the same in both.
    pub name: &'a dyn Fn(&Recording, &Symbol) -> String,
    /// By that name and whether it is the kernel's: did its self and its total cost change beyond noise?
    pub is_significant: &'a dyn Fn(&str, bool) -> [bool; 2],
    pub notes: Vec<String>,
    pub measure: Measure,
    /// The page holds any other change to this many standard errors, and to this drift.
    pub z: f64,
    pub drift_percent: Option<f64>,
}
