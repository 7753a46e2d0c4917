//! Says which code a growth in cost comes from. `docs/comparing.md` gives the rules.

mod moves;
mod paths;

use serde::Serialize;

pub(crate) use self::moves::Move;
pub(crate) use self::paths::Place;
use self::paths::{FunctionId, NEW, OLD, Path, Paths};
use super::names::Matcher;
use super::side::{Side, Z_95, z_for};

const MOST_CAUSES: usize = 6;
/// Fewer say nothing, however they fall.
const MIN_SAMPLES: f64 = 5.0;
/// A caller explains a growth if this much of it lies under the caller.
const MOST: f64 = 2.0 / 3.0;
/// A caller that holds this much of both sides tells nothing.
const EVERYTHING: f64 = 0.95;
const ROOTS: [&str; 8] = [
    "_start",
    "__libc_start_main",
    "__libc_start_main_impl",
    "__libc_start_call_main",
    "main",
    "start_thread",
    "clone3",
    "__clone3",
];

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Cause {
    #[serde(flatten)]
    pub place: Place,
    pub change: f64,
    /// Half the width of the change's 95% interval.
    pub error: f64,
    /// The change is spread over its callees, and is not in its own code.
    pub in_callees: bool,
    /// Otherwise nothing is, and this is the likeliest.
    pub significant: bool,
    /// The deepest that explains the change, and for other code the deepest of the program's own.
    pub callers: Vec<Place>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub(crate) struct Blame {
    #[serde(rename = "blame")]
    pub causes: Vec<Cause>,
    pub moves: Vec<Move>,
}

pub(crate) fn moves(sides: [&[Side<'_>]; 2], matcher: &Matcher) -> Vec<Move> {
    moves::undo(&mut Paths::new(sides, matcher))
}

impl Blame {
    pub fn new(sides: [&[Side<'_>]; 2], matcher: &Matcher) -> Self {
        let mut paths = Paths::new(sides, matcher);
        let moves = moves::undo(&mut paths);
        let own = paths.own_costs();
        let tested = own
            .iter()
            .filter(|&&it| paths.samples_in(it) >= MIN_SAMPLES);
        let inquiry = Inquiry {
            // One side of the bell, and nearer to its true tail than Chernoff's bound is.
            z: z_for(tested.count()) - 0.7,
            overall: reach(&paths, |_| true),
            paths: &paths,
        };
        let causes = inquiry.causes(&own);
        Self { causes, moves }
    }
}

fn growth(costs: [f64; 2]) -> f64 {
    costs[NEW] - costs[OLD]
}

/// What lies under a function, of some of the paths.
#[derive(Clone, Copy, Default)]
struct Reach {
    costs: [f64; 2],
    /// The new runs' costs, each times the function's distance from the leaf.
    moment: f64,
    is_own: bool,
    has_name: bool,
}

impl Reach {
    fn distance(self) -> f64 {
        self.moment / self.costs[NEW]
    }
}

/// By function.
fn reach(paths: &Paths<'_>, is_wanted: impl Fn(&Path<'_>) -> bool) -> Vec<Reach> {
    let mut reaches = vec![Reach::default(); paths.functions.len()];
    let mut last_path = vec![usize::MAX; paths.functions.len()];
    for (index, path) in (paths.paths.iter().enumerate()).filter(|(_, it)| is_wanted(it)) {
        for (distance, step) in path.steps.iter().enumerate() {
            if std::mem::replace(&mut last_path[step.function], index) != index {
                let reach = &mut reaches[step.function];
                reach.costs[path.side] += path.cost;
                reach.moment += path.cost * (distance * path.side) as f64;
                reach.is_own |= step.is_own;
                reach.has_name |= step.has_name;
            }
        }
    }
    reaches
}

struct Inquiry<'p, 'a> {
    paths: &'p Paths<'a>,
    overall: Vec<Reach>,
    z: f64,
}

impl Inquiry<'_, '_> {
    fn causes(&self, own: &[[f64; 2]]) -> Vec<Cause> {
        let total = growth(self.paths.totals);
        let mut grown: Vec<_> = (0..own.len())
            .filter(|&it| growth(own[it]) >= total / 20.0 && self.is_significant(own[it]))
            .collect();
        grown.sort_by(|&a, &b| growth(own[b]).total_cmp(&growth(own[a])));
        let largest = grown.first().map_or(0.0, |&it| growth(own[it]));
        grown.retain(|&it| growth(own[it]) >= largest / 5.0);
        grown.truncate(MOST_CAUSES);
        let in_own_code = |function: FunctionId| {
            self.cause(function, own[function], false, |it| {
                it.steps[0].function == function
            })
        };
        let mut causes: Vec<_> = grown.iter().copied().map(in_own_code).collect();

        let rest = total - causes.iter().map(|it| it.change).sum::<f64>();
        if rest > total * (1.0 - MOST) {
            let is_left = |path: &Path<'_>| !grown.contains(&path.steps[0].function);
            let reaches = reach(self.paths, is_left);
            let mut explaining = self.explaining(&reaches, rest).into_iter();
            let is_clear = |&it: &FunctionId| {
                self.is_significant(reaches[it].costs)
                    && !self.holds_everything(it)
                    && growth(own[it]) < growth(reaches[it].costs) * MOST
            };
            causes.extend(explaining.find(is_clear).map(|function| {
                self.cause(function, reaches[function].costs, true, |path| {
                    is_left(path) && path.steps.iter().any(|it| it.function == function)
                })
            }));
        }
        if causes.is_empty() {
            let score = |it: FunctionId| growth(own[it]) / self.paths.error(own[it]);
            let could_explain = |&it: &FunctionId| {
                growth(own[it]) >= total / 2.0 && self.paths.samples_in(own[it]) >= MIN_SAMPLES
            };
            let likeliest = (0..own.len())
                .filter(could_explain)
                .max_by(|&a, &b| score(a).total_cmp(&score(b)));
            causes.extend(likeliest.map(in_own_code));
        }
        causes
    }

    fn is_significant(&self, costs: [f64; 2]) -> bool {
        self.paths.samples_in(costs) >= MIN_SAMPLES
            && growth(costs) > self.z * self.paths.error(costs)
    }

    fn holds_everything(&self, function: FunctionId) -> bool {
        let costs = self.overall[function].costs;
        [OLD, NEW]
            .iter()
            .all(|&side| costs[side] >= self.paths.totals[side] * EVERYTHING)
    }

    /// Those with a name that explain a growth of `amount`, the deepest first.
    fn explaining(&self, reaches: &[Reach], amount: f64) -> Vec<FunctionId> {
        let is_root = |it: FunctionId| ROOTS.contains(&self.paths.functions[it].name.as_str());
        let mut found: Vec<_> = (0..reaches.len())
            .filter(|&it| {
                reaches[it].has_name && growth(reaches[it].costs) >= amount * MOST && !is_root(it)
            })
            .collect();
        found.sort_by(|&a, &b| reaches[a].distance().total_cmp(&reaches[b].distance()));
        found
    }

    /// `is_its` tells the paths that `costs` are of.
    fn cause(
        &self,
        function: FunctionId,
        costs: [f64; 2],
        in_callees: bool,
        is_its: impl Fn(&Path<'_>) -> bool,
    ) -> Cause {
        let place = |wanted: FunctionId| {
            let paths = (self.paths.paths.iter()).filter(|it| it.side == NEW && is_its(it));
            let innermost = paths.filter_map(|path| {
                Some((
                    path.steps.iter().find(|it| it.function == wanted)?,
                    path.cost,
                ))
            });
            self.paths.place(wanted, innermost)
        };
        let reaches = reach(self.paths, &is_its);
        let mut explaining = self.explaining(&reaches, growth(costs));
        explaining.retain(|&it| reaches[it].distance() > reaches[function].distance());
        let deepest = explaining
            .iter()
            .copied()
            .find(|&it| !self.holds_everything(it));
        // The line at which the program calls other code is worth knowing, whatever it holds.
        let of_program = (explaining.into_iter().find(|&it| reaches[it].is_own))
            .filter(|&it| Some(it) != deepest && !reaches[function].is_own);
        let mut callers: Vec<_> = deepest.into_iter().chain(of_program).collect();
        callers.sort_by(|&a, &b| reaches[a].distance().total_cmp(&reaches[b].distance()));
        Cause {
            place: place(function),
            change: growth(costs),
            error: Z_95 * self.paths.error(costs),
            in_callees,
            significant: self.is_significant(costs),
            callers: callers.into_iter().map(place).collect(),
        }
    }
}
