//! A page's functions, the lines in them that samples pass through, and the tree of those.

use std::collections::HashSet;

use indexmap::IndexSet;
use serde::Serialize;
use serde_json::{Value, json};

use super::column::{column, indexes};
use super::run::{Contrast, Run};
use super::sources::Sources;
use crate::analysis::callers::NamedCallers;
use crate::analysis::paths::Paths;
use crate::format::language::Language;
use crate::read::{Call, Frames, Recording, Symbol, file_name};
use crate::text::printable;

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
    sites: IndexSet<Site>,
    /// For each run, by call.
    site_ids: Vec<Vec<u32>>,
}

impl Calls {
    /// Only the first run's calls get lines, since another's are of another source. Its symbols'
    /// functions are returned too.
    pub fn new(
        runs: &[Run<'_>],
        contrast: Option<&Contrast<'_>>,
        sources: &mut Sources,
    ) -> (Self, Vec<usize>) {
        let mut calls = Self::default();
        let mut names = IndexSet::new();
        let mut first_functions = None;
        for Run { recording, .. } in runs {
            let callers = NamedCallers::of(recording);
            let mut function_of = |(index, symbol): (usize, &Symbol)| {
                let Some(contrast) = contrast else {
                    calls.add_function(recording, symbol, &recording.label(symbol), &callers, None);
                    return index;
                };
                let name = (contrast.name)(recording, symbol);
                let (index, is_new) = names.insert_full((name.clone(), symbol.kernel));
                if is_new {
                    let changed = (contrast.is_significant)(&name, symbol.kernel);
                    calls.add_function(recording, symbol, &name, &callers, Some(changed));
                } else if first_functions.is_none() {
                    calls.functions[index].add_module(recording.text(symbol.module));
                }
                index
            };
            let functions: Vec<_> = (recording.symbols.iter().enumerate())
                .map(&mut function_of)
                .collect();
            let mut site_of = |call: &Call| {
                let line = call.line.filter(|_| first_functions.is_none());
                let line = line.map(|line| (sources.add(recording, call.symbol, line), line.line));
                let (site, _) = (calls.sites).insert_full((functions[call.symbol as usize], line));
                u32::try_from(site).unwrap_or(u32::MAX)
            };
            let site_ids = recording.calls.iter().map(&mut site_of).collect();
            calls.site_ids.push(site_ids);
            first_functions.get_or_insert(functions);
        }
        (calls, first_functions.unwrap_or_default())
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
    pub fn stacks(&self, runs: &[Run<'_>], frames: Option<Frames>) -> Value {
        let mut paths = Paths::new();
        let mut leaves = Vec::new();
        for (run, sites) in runs.iter().zip(&self.site_ids) {
            let shown = frames.map(|frames| run.recording.with_frames(frames));
            let (recording, samples) = match &shown {
                Some(shown) => (&**shown, shown.samples.iter().collect()),
                None => (run.recording, run.samples.clone()),
            };
            paths.forget_stacks();
            for sample in samples {
                leaves.push(paths.of_steps(recording, sample.stack, |call| sites[call]));
            }
        }
        let steps = &paths.steps;
        let mut sizes = vec![1; steps.len()];
        for (path, step) in steps.iter().enumerate().skip(1).rev() {
            sizes[step.parent as usize] += sizes[path];
        }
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
