//! The gate on one [`Comparison`].

use std::io::{self, Write};

use super::budget::Spending;
use super::error::CheckError;
use super::rules::Budget;
use super::runs::{SIDES, require_sound};
use super::verdicts::{Gate, Judgement, judge_whole};
use crate::compare::Comparison;
use crate::table::Style;

#[derive(Clone, Debug, Default)]
pub struct Limits {
    pub max_regression_percent: Option<f64>,
    pub budgets: Vec<Budget>,
}

/// A [`Gate`] on the total of one event, between two recordings.
pub struct Check(Gate);

impl Check {
    pub fn new(comparison: &Comparison<'_>, limits: &Limits) -> Result<Self, CheckError> {
        if limits.max_regression_percent.is_none() && limits.budgets.is_empty() {
            return Err(CheckError::NoThreshold);
        }
        for (side, which) in comparison.sides.iter().zip(SIDES).rev() {
            require_sound(side.recording, which)?;
        }
        let sides = comparison.sides.each_ref().map(std::slice::from_ref);
        let row = judge_whole(sides, limits.max_regression_percent, false)?;
        let budgets = limits
            .budgets
            .iter()
            .map(|it| Spending::new(comparison, it));
        let (rows, budgets) = (
            row.into_iter().collect(),
            budgets.collect::<Result<_, _>>()?,
        );
        Ok(Self(Gate::conclude(
            rows,
            budgets,
            comparison.notes.clone(),
            true,
        )))
    }

    pub fn passed(&self) -> bool {
        self.0.judgement() == Judgement::Pass
    }

    pub fn write_text(&self, out: &mut impl Write, style: Style) -> io::Result<()> {
        self.0.write_text(out, style)
    }
}
