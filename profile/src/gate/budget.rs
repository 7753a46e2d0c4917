//! Whether a function takes more than its share.

use serde::Serialize;

use super::error::CheckError;
use super::row::Verdict;
use super::rules::Budget;
use crate::analysis::lookup::nearest;
use crate::compare::Comparison;
use crate::compare::names::stable_name;
use crate::compare::side::Z_95;

#[derive(Debug, Serialize)]
pub(super) struct Spending {
    pub symbol: String,
    pub verdict: Verdict,
    pub old_percent: f64,
    pub new_percent: f64,
    pub error_percent: f64,
    pub budget_percent: f64,
}

impl Spending {
    pub fn new(comparison: &Comparison<'_>, budget: &Budget) -> Result<Self, CheckError> {
        let present = (comparison.functions.iter()).filter(|function| function.total.new > 0.0);
        let costliest = |is_meant: &dyn Fn(&str) -> bool| {
            (present
                .clone()
                .filter(|function| is_meant(&function.symbol)))
            .max_by(|a, b| a.total.new.total_cmp(&b.total.new))
        };
        // A script's name has no compiler's suffix, and is followed by its file if others share it.
        let in_any_file = format!("{} (", budget.symbol);
        let function = costliest(&|name| name == budget.symbol)
            .or_else(|| costliest(&|name| name == stable_name(&budget.symbol)))
            .or_else(|| costliest(&|name| name.starts_with(&in_any_file)))
            .ok_or_else(|| CheckError::UnknownSymbol {
                symbol: budget.symbol.clone(),
                candidates: nearest(&budget.symbol, present.map(|it| it.symbol.as_str())),
            })?;

        // A share at the budget must be known to within half of itself.
        let samples = comparison.sides[1].all.samples;
        let error_at =
            |share: f64| Z_95 * (share * (100.0 - share).max(0.0) / samples as f64).sqrt();
        let (share, limit) = (function.total.new_share, budget.percent);
        let error = error_at(limit).max(100.0 / samples as f64);
        if error > limit / 2.0 && share - error.max(error_at(share)) <= limit {
            return Err(CheckError::TooFewSamples {
                what: format!("a budget of {limit}%"),
                samples,
                error,
            });
        }
        Ok(Self {
            symbol: function.symbol.clone(),
            verdict: if share > limit {
                Verdict::Fail
            } else {
                Verdict::Pass
            },
            old_percent: function.total.old_share,
            new_percent: share,
            error_percent: error_at(share),
            budget_percent: limit,
        })
    }
}
