//! The stacks of the old and the new runs, over one list of functions, with what each cost.

use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::analysis::Cost;
use crate::compare::names::Matcher;
use crate::compare::side::{Side, Whole};
use crate::read::{Call, Recording};

/// No caller farther from the leaf explains anything.
const MAX_CALLS: usize = 256;
/// Where the system's code and its sources lie, and where Rust's and its crates' do.
const SYSTEM_FOLDERS: [&str; 6] = [
    "/usr/lib",
    "/usr/bin/",
    "/usr/include/",
    "/usr/share/",
    "/lib",
    "/rustc/",
];
/// How the files of languages' own libraries begin.
const BUILT_IN_SCRIPTS: [&str; 7] = [
    "<frozen ",
    "<internal:",
    "node:",
    "java/",
    "javax/",
    "jdk/",
    "sun/",
];
/// Where package managers put other people's code.
const PACKAGE_FOLDERS: [&str; 4] = [
    "/registry/src/",
    "/lib/python",
    "/node_modules/",
    "/lib/ruby/",
];
/// Parts of the names that Rust and C++ give them.
const CLOSURES: [&str; 3] = ["{closure", "{lambda", "operator()"];

pub(super) const OLD: usize = 0;
pub(super) const NEW: usize = 1;

pub(super) type FunctionId = usize;

pub(super) struct Function {
    pub name: String,
    pub kernel: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Step<'a> {
    pub function: FunctionId,
    pub line: Option<(&'a str, u32)>,
    /// It is in the program's own code, not in the kernel or a system library.
    pub is_own: bool,
    pub is_inlined: bool,
    pub has_name: bool,
}

pub(super) struct Path<'a> {
    pub side: usize,
    /// From the leaf outwards. Never empty.
    pub steps: Vec<Step<'a>>,
    pub cost: f64,
}

/// A function, and the line of it that has most to do with the matter.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Place {
    pub symbol: String,
    pub kernel: bool,
    pub file: Option<String>,
    pub line: Option<u32>,
}

pub(super) struct Paths<'a> {
    pub functions: Vec<Function>,
    pub paths: Vec<Path<'a>>,
    /// These three are by side.
    pub totals: [f64; 2],
    total_variances: [f64; 2],
    /// As many samples of equal weight would tell as much.
    pub samples: [f64; 2],
}

impl<'a> Paths<'a> {
    /// Costs are those of one iteration, as a mean over each side's runs.
    pub fn new(sides: [&[Side<'a>]; 2], matcher: &Matcher) -> Self {
        let whole = Whole::of(sides.into_iter().flatten());
        let mut all = Self {
            functions: Vec::new(),
            paths: Vec::new(),
            totals: [0.0; 2],
            total_variances: [0.0; 2],
            samples: [0.0; 2],
        };
        let mut ids = FxHashMap::default();
        for (side, runs) in sides.into_iter().enumerate() {
            let share = 1.0 / runs.len() as f64;
            for run in runs {
                all.totals[side] += run.total() * share;
                all.total_variances[side] += (run.total_error(whole) * share).powi(2);
                all.samples[side] += (run.all.weight as f64).powi(2) / run.all.squares.max(1.0);
                let mut by_stack = std::collections::BTreeMap::<u32, Cost>::new();
                (run.samples()).for_each(|it| *by_stack.entry(it.stack).or_default() += it.into());
                let mut by_symbol = FxHashMap::default();
                let mut identify = |symbol: u32| {
                    *by_symbol.entry(symbol).or_insert_with(|| {
                        let symbol = run.recording.symbol(symbol);
                        let key = (matcher.name(run.recording, symbol), symbol.kernel);
                        *ids.entry(key).or_insert_with_key(|(name, kernel)| {
                            let (name, kernel) = (name.clone(), *kernel);
                            all.functions.push(Function { name, kernel });
                            all.functions.len() - 1
                        })
                    })
                };
                for (stack, cost) in by_stack {
                    let steps = steps(run.recording, stack, &mut identify);
                    let cost = run.cost(cost.weight as f64) * share;
                    (all.paths).extend((!steps.is_empty()).then_some(Path { side, steps, cost }));
                }
            }
        }
        all
    }

    /// By function and side, the cost of the paths that end in it.
    pub fn own_costs(&self) -> Vec<[f64; 2]> {
        let mut costs = vec![[0.0; 2]; self.functions.len()];
        (self.paths.iter()).for_each(|it| costs[it.steps[0].function][it.side] += it.cost);
        costs
    }

    /// One standard error of the change in a part, were it the same share of both sides.
    pub fn error(&self, costs: [f64; 2]) -> f64 {
        let share = self.samples_in(costs) / (self.samples[OLD] + self.samples[NEW]).max(1.0);
        let variance = |side: usize| {
            let of_share = share * (1.0 - share).max(0.0) / self.samples[side].max(1.0);
            self.totals[side].powi(2) * of_share + self.total_variances[side] * share.powi(2)
        };
        (variance(OLD) + variance(NEW)).sqrt()
    }

    /// About how many samples of both sides these costs rest on.
    pub fn samples_in(&self, costs: [f64; 2]) -> f64 {
        let of = |side: usize| {
            costs[side] / self.totals[side].max(f64::MIN_POSITIVE) * self.samples[side]
        };
        of(OLD) + of(NEW)
    }

    /// The line is that of the new runs at which `function` costs most, among `steps`.
    pub fn place<'s>(
        &self,
        function: FunctionId,
        steps: impl Iterator<Item = (&'s Step<'a>, f64)>,
    ) -> Place
    where
        'a: 's,
    {
        let lines = steps.filter(|(step, _)| step.function == function);
        let line = heaviest(lines.filter_map(|(step, cost)| Some((step.line?, cost))));
        let Function { name, kernel } = &self.functions[function];
        Place {
            symbol: name.clone(),
            kernel: *kernel,
            file: line.map(|(file, _)| file.to_owned()),
            line: line.map(|(_, line)| line),
        }
    }
}

/// The key whose costs add up to most.
pub(super) fn heaviest<K: Ord>(costs: impl Iterator<Item = (K, f64)>) -> Option<K> {
    let mut sums = std::collections::BTreeMap::<K, f64>::new();
    costs.for_each(|(key, cost)| *sums.entry(key).or_default() += cost);
    let most = sums.into_iter().max_by(|a, b| a.1.total_cmp(&b.1));
    most.map(|(key, _)| key)
}

fn is_own(recording: &Recording, call: &Call) -> bool {
    let is_systems = |path: &str| {
        SYSTEM_FOLDERS
            .iter()
            .chain(&BUILT_IN_SCRIPTS)
            .any(|it| path.starts_with(it))
            || PACKAGE_FOLDERS.iter().any(|it| path.contains(it))
    };
    let symbol = recording.symbol(call.symbol);
    !symbol.kernel
        && !is_systems(recording.text(symbol.module))
        && (call.line).is_none_or(|line| !is_systems(recording.text(line.file)))
}

/// What a function has inlined of the system's code, or of its own closures, counts as its own.
fn steps<'a>(
    recording: &'a Recording,
    stack: u32,
    identify: &mut impl FnMut(u32) -> FunctionId,
) -> Vec<Step<'a>> {
    let describe = |(outer, call): (&[Call], &Call)| {
        let name = recording.known_name(recording.symbol(call.symbol));
        let (is_inlined, is_programs) = (!outer.is_empty(), is_own(recording, call));
        let is_enclosed = name.is_some_and(|name| CLOSURES.iter().any(|it| name.contains(it)))
            && outer.iter().any(|it| is_own(recording, it));
        (!is_inlined || is_programs && !is_enclosed).then(|| Step {
            function: identify(call.symbol),
            line: call.line.map(|it| (recording.text(it.file), it.line)),
            is_own: is_programs,
            is_inlined,
            has_name: name.is_some(),
        })
    };
    let calls = recording.frames_of(stack).flat_map(|frame| {
        let calls = recording.calls_at(frame);
        (0..calls.len()).rev().map(|at| (&calls[..at], &calls[at]))
    });
    calls.filter_map(describe).take(MAX_CALLS).collect()
}
