//! Finds work that has only changed its name, so that it is not taken for growth.

use std::fmt;

use serde::Serialize;

use super::paths::{FunctionId, NEW, OLD, Paths, heaviest};

/// A function that has come or gone by less may only have been missed.
const MIN_SAMPLES: f64 = 6.0;
const MIN_SHARE: f64 = 0.02;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum How {
    Renamed,
    Inlined,
    NoLongerInlined,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Move {
    pub from: String,
    pub to: String,
    pub how: How,
}

impl Move {
    /// `quote` is given each name.
    pub fn describe<T: fmt::Display>(&self, quote: impl Fn(&str) -> T) -> String {
        let (from, to) = (quote(&self.from), quote(&self.to));
        match self.how {
            How::Renamed => format!("work moved: {from} was renamed to {to}, or replaced by it"),
            How::Inlined => format!("work moved: {from} was inlined into {to}"),
            How::NoLongerInlined => format!("work moved: {to} is no longer inlined in {from}"),
        }
    }
}

/// Gives the functions between which work has moved one identity, that of the new runs.
pub(super) fn undo(paths: &mut Paths<'_>) -> Vec<Move> {
    let own = paths.own_costs();
    let mut is_on = vec![[false; 2]; own.len()];
    // By function, side and whether it was inlined there.
    let mut is_compiled = vec![[[false; 2]; 2]; own.len()];
    for path in &paths.paths {
        for step in &path.steps {
            is_on[step.function][path.side] = true;
            is_compiled[step.function][path.side][usize::from(step.is_inlined)] = true;
        }
    }
    let is_large = |function: FunctionId, side: usize| {
        paths.samples_in(own[function]) >= MIN_SAMPLES
            && own[function][side] >= paths.totals[side] * MIN_SHARE
    };
    // The nearest caller that both sides have.
    let caller = |function: FunctionId, side: usize| {
        let ending =
            (paths.paths.iter()).filter(|it| it.side == side && it.steps[0].function == function);
        heaviest(ending.filter_map(|path| {
            let mut callers = path.steps.iter().map(|step| step.function);
            let caller = callers.find(|&it| it != function && is_on[it] == [true; 2])?;
            Some((caller, path.cost))
        }))
    };
    let only_on = |side: usize| -> Vec<_> {
        let found = (0..own.len()).filter(|&it| is_large(it, side) && !is_on[it][1 - side]);
        found.map(|it| (it, caller(it, side))).collect()
    };
    let has_moved_by = |function: FunctionId, amount: f64| {
        let change = (own[function][NEW] - own[function][OLD]) * amount.signum();
        change >= amount.abs() / 2.0 && change > 2.5 * paths.error(own[function])
    };

    let (mut found, mut arrived) = (Vec::new(), only_on(NEW));
    for (gone, caller) in only_on(OLD) {
        let unlikeness = |function: FunctionId| (own[function][NEW] / own[gone][OLD]).ln().abs();
        let heir = (0..arrived.len())
            .filter(|&at| arrived[at].1 == caller && unlikeness(arrived[at].0) < 2f64.ln())
            .min_by(|&a, &b| unlikeness(arrived[a].0).total_cmp(&unlikeness(arrived[b].0)));
        match (heir, caller.filter(|&it| has_moved_by(it, own[gone][OLD]))) {
            (Some(at), _) => found.push((gone, arrived.remove(at).0, How::Renamed)),
            (None, Some(caller)) => found.push((gone, caller, How::Inlined)),
            (None, None) => {}
        }
    }
    for (function, caller) in arrived {
        let caller = caller.filter(|&it| has_moved_by(it, -own[function][NEW]));
        found.extend(caller.map(|caller| (caller, function, How::NoLongerInlined)));
    }
    // Debug information has kept these apart already, so they are only told of.
    let followed =
        (0..own.len())
            .filter(|&it| is_large(it, NEW))
            .filter_map(|it| match is_compiled[it] {
                [[true, false], [false, true]] => Some((it, caller(it, NEW)?, How::Inlined)),
                [[false, true], [true, false]] => {
                    Some((caller(it, OLD)?, it, How::NoLongerInlined))
                }
                _ => None,
            });
    let name = |function: FunctionId| paths.functions[function].name.clone();
    let moves = (found.iter().copied().chain(followed))
        .map(|(from, to, how)| Move {
            from: name(from),
            to: name(to),
            how,
        })
        .collect();

    for (from, to, _) in found {
        let (lesser, greater) = if own[from][NEW] > own[to][NEW] {
            (to, from)
        } else {
            (from, to)
        };
        let leaves = paths.paths.iter_mut().map(|path| &mut path.steps[0]);
        (leaves.filter(|it| it.function == lesser)).for_each(|it| it.function = greater);
    }
    moves
}
