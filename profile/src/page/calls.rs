//! A page's functions, the lines in them that samples pass through, and the tree of those.

use std::borrow::Cow;
use std::collections::HashSet;

use indexmap::IndexSet;
use rustc_hash::FxHashMap;
use serde::Serialize;
use serde_json::{Value, json};

use super::column::{column, indexes};
use super::run::{Contrast, Run};
use super::sources::Sources;
use crate::analysis::callers::NamedCallers;
use crate::analysis::paths::Paths;
use crate::format::language::Language;
use crate::read::{Frames, NO_STACK, Recording, Sample, Symbol, file_name};
use crate::text::printable;
use crate::{id_of, next_id};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Function {
    /// Stands for it in a link. It comes of its name, so that a link outlives the export.
    key: u32,
    name: String,
    module: String,
    kind: &'static str,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    is_inlined: bool,
    /// Whether its self and its total cost changed beyond noise.
    #[serde(skip_serializing_if = "Option::is_none")]
    changed: Option<[bool; 2]>,
}

impl Function {
    /// A comparison takes functions of one name for one, whatever their modules.
    fn add_module(&mut self, path: &str) {
        const MOST_BYTES: usize = 100;
        let name = printable(file_name(path));
        if self.module.len() < MOST_BYTES && !self.module.split(", ").any(|it| it == name) {
            self.module += &format!(", {name}");
        }
    }
}

/// A function and perhaps one of its lines, as a file's index and a number.
type Site = (usize, Option<(usize, u32)>);

#[derive(Default)]
pub(super) struct Calls {
    functions: Vec<Function>,
    keys: HashSet<u32>,
    /// In a comparison, each function's name and whether it is the kernel's.
    names: IndexSet<(String, bool)>,
    sites: IndexSet<Site>,
    /// For each run, by call.
    site_ids: Vec<Vec<u32>>,
    /// The first run's functions, by symbol.
    pub function_ids: FxHashMap<u32, usize>,
}

/// By call, whether a sample passes through it. A page tells nothing of those that were not selected.
fn sampled_calls(run: &Run<'_>) -> Vec<bool> {
    let recording = run.recording;
    let mut stacks = vec![false; recording.stacks.len()];
    (run.samples.iter()).for_each(|sample| stacks[sample.stack as usize] = true);
    let mut calls = vec![false; recording.calls.len()];
    calls[NO_STACK as usize] = true;
    for stack in (0..next_id(&stacks)).rev() {
        if stacks[stack as usize] {
            stacks[recording.stacks[stack as usize].parent as usize] = true;
            calls[recording.leaf_calls(stack)].fill(true);
        }
    }
    calls
}

impl Calls {
    pub fn new(runs: &[Run<'_>], contrast: Option<&Contrast<'_>>, sources: &mut Sources) -> Self {
        let mut calls = Self::default();
        calls.function_ids = calls.add(&runs[0], contrast, Some(sources));
        // Another run's lines are of another source.
        (runs[1..].iter()).for_each(|run| drop(calls.add(run, contrast, None)));
        calls
    }

    /// Returns the run's functions, by symbol.
    fn add(
        &mut self,
        run: &Run<'_>,
        contrast: Option<&Contrast<'_>>,
        mut sources: Option<&mut Sources>,
    ) -> FxHashMap<u32, usize> {
        let recording = run.recording;
        let callers = NamedCallers::of(recording);
        let mut functions = FxHashMap::default();
        let mut site_ids = vec![0; recording.calls.len()];
        let calls = (recording.calls.iter().zip(&mut site_ids)).zip(sampled_calls(run));
        for ((call, site_id), _) in calls.filter(|(_, is_sampled)| *is_sampled) {
            let function = *functions.entry(call.symbol).or_insert_with(|| {
                self.function_of(recording, recording.symbol(call.symbol), &callers, contrast)
            });
            let line = (call.line.zip(sources.as_mut()))
                .map(|(line, sources)| (sources.add(recording, call.symbol, line), line.line));
            *site_id = id_of(self.sites.insert_full((function, line)).0);
        }
        self.site_ids.push(site_ids);
        functions
    }

    fn function_of(
        &mut self,
        recording: &Recording,
        symbol: &Symbol,
        callers: &NamedCallers,
        contrast: Option<&Contrast<'_>>,
    ) -> usize {
        let Some(contrast) = contrast else {
            self.add_function(recording, symbol, &recording.label(symbol), callers, None);
            return self.functions.len() - 1;
        };
        let name = (contrast.name)(recording, symbol);
        let (index, is_new) = self.names.insert_full((name.clone(), symbol.kernel));
        if is_new {
            let changed = (contrast.is_significant)(&name, symbol.kernel);
            self.add_function(recording, symbol, &name, callers, Some(changed));
        } else if self.site_ids.is_empty() {
            self.functions[index].add_module(recording.text(symbol.module));
        }
        index
    }

    fn add_function(
        &mut self,
        recording: &Recording,
        symbol: &Symbol,
        name: &str,
        callers: &NamedCallers,
        changed: Option<[bool; 2]>,
    ) {
        let module = recording.text(symbol.module);
        let mut key = crc32fast::hash(format!("{}\0{name}", file_name(module)).as_bytes());
        while !self.keys.insert(key) {
            key = crc32fast::hash(format!("{key} {}", self.keys.len()).as_bytes());
        }
        let native = if symbol.kernel { "kernel" } else { "user" };
        self.functions.push(Function {
            key,
            name: printable(&callers.label(module, name.into())).into_owned(),
            module: printable(file_name(module)).into_owned(),
            kind: symbol.language().map_or(native, Language::name),
            is_inlined: symbol.only_inlined,
            changed,
        });
    }

    pub fn functions(&self) -> Value {
        json!(self.functions)
    }

    pub fn sites(&self) -> Value {
        let lines = self.sites.iter().map(|site| site.1);
        json!({
            "function": indexes(self.sites.iter().map(|site| site.0)),
            "file": indexes(lines.clone().map(|line| Some(line?.0))),
            "line": column(lines.map(|line| line.map_or(0, |it| it.1).to_le_bytes())),
        })
    }

    /// The samples' stacks with these `frames`, as a tree of sites in depth-first order.
    pub fn stacks(&self, runs: &[Run<'_>], frames: Frames) -> Value {
        let mut paths = Paths::new();
        let mut leaves = Vec::new();
        for (run, sites) in runs.iter().zip(&self.site_ids) {
            let shown = run.recording.with_frames(frames);
            paths.forget_stacks();
            let leaf = |sample: &Sample| paths.of_steps(&shown, sample.stack, |call| sites[call]);
            match &shown {
                Cow::Borrowed(_) => leaves.extend(run.samples.iter().copied().map(leaf)),
                // Only a run with all of its recording's samples is offered other frames.
                Cow::Owned(rewritten) => leaves.extend(rewritten.samples.iter().map(leaf)),
            }
        }
        let steps = &paths.steps;
        let sizes = paths.totals(vec![1; steps.len()]);
        // By path: its place in the order, and the place of its next child.
        let (mut places, mut free) = (vec![0; steps.len()], vec![1; steps.len()]);
        let (mut depths, mut sites) = (vec![0; steps.len()], vec![None; steps.len()]);
        for (path, step) in steps.iter().enumerate().skip(1) {
            let parent = step.parent as usize;
            let place = free[parent];
            free[parent] += sizes[path];
            (places[path], free[path]) = (place, place + 1);
            depths[place] = depths[places[parent]] + 1;
            sites[place] = Some(step.symbol as usize);
        }
        json!({
            "depth": indexes::<usize>(depths),
            "site": indexes(sites),
            "leaf": indexes(leaves.into_iter().map(|path| places[path as usize])),
        })
    }
}
