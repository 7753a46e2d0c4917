//! A page's regions and notes.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use indexmap::IndexMap;
use serde::Serialize;
use serde_json::{Value, json};

use super::run::Run;
use super::threads::Threads;
use crate::format::counts::Scope;
use crate::format::facts::MarkKind;
use crate::read::Recording;
use crate::regions::{in_order, regions};
use crate::text::printable;

/// Regions that find no room in these are only in the page's menu.
const MOST_LANES: usize = 6;

/// The spans of one scope in one run.
#[derive(Serialize)]
struct Part {
    run: usize,
    /// An index among the scopes. `None` is the whole guest.
    scope: Option<usize>,
    /// Each span's start and then its end, in order.
    edges: Vec<u64>,
}

#[derive(Serialize)]
pub(super) struct Region {
    name: String,
    lane: Option<usize>,
    parts: Vec<Part>,
}

/// The spans that are drawn in one row, as ends by start. They do not overlap.
#[derive(Clone, Default)]
struct Lane(BTreeMap<u64, u64>);

impl Lane {
    fn has_room_for(&self, span: &Range<u64>) -> bool {
        let last_before = self.0.range(..span.end).next_back();
        last_before.is_none_or(|(_, &end)| end <= span.start)
    }
}

/// The time that any of `spans` covers.
fn union<'a>(spans: impl Iterator<Item = &'a Range<u64>>) -> Vec<Range<u64>> {
    let mut spans: Vec<_> = spans.filter(|it| !it.is_empty()).cloned().collect();
    spans.sort_by_key(|span| span.start);
    spans.dedup_by(|next, last| {
        let overlaps = next.start < last.end;
        last.end = if overlaps {
            last.end.max(next.end)
        } else {
            last.end
        };
        overlaps
    });
    spans
}

/// A region that never ended ends at `end_ns`. Only the first run's are given lanes. With the regions
/// come the threads of each scope.
pub(super) fn page_regions(
    runs: &[Run<'_>],
    threads: &Threads,
    end_ns: u64,
) -> (Vec<Region>, Vec<Vec<usize>>) {
    let mut found = IndexMap::<&str, Region>::new();
    let mut scopes = IndexMap::<(usize, Scope), Vec<usize>>::new();
    let mut lanes = vec![Lane::default(); MOST_LANES];
    for (index, (run, tasks)) in runs.iter().zip(&threads.tasks).enumerate() {
        let mut members = HashMap::<Scope, Vec<usize>>::new();
        for &(task, thread) in tasks {
            for scope in [Scope::Process(task.pid), Scope::Thread(task.tid)] {
                members.entry(scope).or_default().push(thread);
            }
        }
        for (name, region) in in_order(&regions(run.recording)) {
            let place = || {
                let spans = union(region.all_spans());
                let fits = |lane: &Lane| spans.iter().all(|span| lane.has_room_for(span));
                let (lane, number) =
                    (lanes.iter_mut().zip(0..).skip(region.depth)).find(|it| fits(it.0))?;
                lane.0
                    .extend(spans.iter().map(|span| (span.start, span.end)));
                Some(number)
            };
            let lane = (index == 0).then(place).flatten();
            let parts = region.spans.iter().map(|(scope, spans)| Part {
                run: index,
                scope: (*scope != Scope::Guest).then(|| {
                    let entry = scopes.entry((index, *scope));
                    let number = entry.index();
                    entry.or_insert_with(|| members.remove(scope).unwrap_or_default());
                    number
                }),
                edges: (spans.iter().flat_map(|it| [it.start, it.end]))
                    .map(|edge| edge.min(end_ns))
                    .collect(),
            });
            let empty = || Region {
                name: printable(name).into_owned(),
                lane,
                parts: Vec::new(),
            };
            found.entry(name).or_insert_with(empty).parts.extend(parts);
        }
    }
    (
        found.into_values().collect(),
        scopes.into_values().collect(),
    )
}

pub(super) fn instants(recording: &Recording) -> Vec<Value> {
    let instant = |mark: &crate::read::Mark| {
        let text = match &mark.kind {
            MarkKind::Note { text } => text,
            MarkKind::Pause => "sampling paused",
            MarkKind::Resume => "sampling resumed",
            MarkKind::Begin { .. } | MarkKind::End { .. } => return None,
        };
        Some(json!({"text": printable(text), "time": mark.time_ns}))
    };
    recording.marks.iter().filter_map(instant).collect()
}
