//! Pairs marks into regions, and says which samples and counts are theirs.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::format::counts::{ExactCount, Scope};
use crate::format::facts::MarkKind;
use crate::read::{Mark, Recording, Sample};

/// All that lies between the `begin` and `end` marks of one name.
pub(crate) struct Region {
    /// Each scope's are in order and apart. One that never ended lasts forever.
    pub spans: BTreeMap<Scope, Vec<Range<u64>>>,
    /// The sum of the counts of its ends, if every one had a count.
    pub iterations: Option<u64>,
    /// The events that were read at all its marks, and what they rose by.
    counts: Vec<ExactCount>,
    /// How many other regions were open around its first span.
    pub depth: usize,
}

impl Region {
    pub fn all_spans(&self) -> impl Iterator<Item = &Range<u64>> {
        self.spans.values().flatten()
    }

    fn start_ns(&self) -> u64 {
        self.all_spans().map(|it| it.start).min().unwrap_or(0)
    }

    pub fn count(&self, event: u16) -> Option<ExactCount> {
        self.counts.iter().copied().find(|it| it.event == event)
    }

    pub fn holds(&self, recording: &Recording, sample: &Sample) -> bool {
        let task = recording.thread_of(sample).task;
        let scopes = [
            Scope::Guest,
            Scope::Process(task.pid),
            Scope::Thread(task.tid),
        ];
        (scopes.iter().filter_map(|scope| self.spans.get(scope))).any(|spans| {
            let next = spans.partition_point(|span| span.end <= sample.time_ns);
            (spans.get(next)).is_some_and(|span| span.start <= sample.time_ns)
        })
    }

    /// In order of time.
    pub fn samples<'a>(&self, recording: &'a Recording) -> impl Iterator<Item = &'a Sample> {
        let from = |time_ns| (recording.samples).partition_point(|it| it.time_ns < time_ns);
        let end_ns = self.all_spans().map(|it| it.end).max().unwrap_or(0);
        let first = from(self.start_ns());
        let around = &recording.samples[first..from(end_ns).max(first)];
        around.iter().filter(|sample| self.holds(recording, sample))
    }

    fn add_counts(&mut self, begin: &Mark, end: &Mark) {
        self.counts.retain_mut(|sum| {
            let at = |mark: &Mark| mark.counts.iter().copied().find(|it| it.event == sum.event);
            let Some((from, to)) = at(begin).zip(at(end)) else {
                return false;
            };
            // Work from before the begin can be refunded after it.
            let rise = |from: u64, to: u64| to.wrapping_sub(from).cast_signed().max(0);
            sum.user = sum.user.saturating_add_signed(rise(from.user, to.user));
            sum.kernel = (sum.kernel).saturating_add_signed(rise(from.kernel, to.kernel));
            true
        });
    }
}

/// By when each first began, and an outer one before those in it.
pub(crate) fn in_order<'r, 'a>(
    regions: &'r BTreeMap<&'a str, Region>,
) -> Vec<(&'a str, &'r Region)> {
    let mut ordered: Vec<_> = regions
        .iter()
        .map(|(&name, region)| (name, region))
        .collect();
    ordered.sort_by_cached_key(|(_, region)| (region.start_ns(), region.depth));
    ordered
}

pub(crate) fn regions(recording: &Recording) -> BTreeMap<&str, Region> {
    let mut regions = BTreeMap::<&str, Region>::new();
    // The outermost begin of each, and how many are open.
    let mut open = BTreeMap::<(&str, Scope), (&Mark, usize)>::new();
    let mut open_by_scope = BTreeMap::<Scope, usize>::new();
    for mark in &recording.marks {
        match &mark.kind {
            MarkKind::Begin { name } => {
                let (_, depth) = open.entry((name, mark.scope)).or_insert((mark, 0));
                *depth += 1;
                if *depth > 1 {
                    continue;
                }
                let of_guest = (open_by_scope.get(&Scope::Guest).copied())
                    .filter(|_| mark.scope != Scope::Guest);
                let in_scope = open_by_scope.entry(mark.scope).or_default();
                let region = regions.entry(name).or_insert_with(|| Region {
                    spans: BTreeMap::new(),
                    iterations: Some(0),
                    counts: (mark.counts.iter().map(|it| ExactCount::zero(it.event))).collect(),
                    depth: *in_scope + of_guest.unwrap_or(0),
                });
                *in_scope += 1;
                (region.spans.entry(mark.scope).or_default()).push(mark.time_ns..u64::MAX);
            }
            MarkKind::End { name, count } => {
                let key = (name.as_str(), mark.scope);
                let Some(((begin, depth), region)) = open.get_mut(&key).zip(regions.get_mut(key.0))
                else {
                    continue;
                };
                let sum = region.iterations.zip(*count);
                region.iterations = sum.map(|(sum, count)| sum.saturating_add(count));
                *depth -= 1;
                if *depth == 0 {
                    region.add_counts(begin, mark);
                    let spans = region.spans.entry(mark.scope).or_default();
                    (spans.last_mut().into_iter()).for_each(|span| span.end = mark.time_ns);
                    open.remove(&key);
                    open_by_scope.entry(mark.scope).and_modify(|it| *it -= 1);
                }
            }
            MarkKind::Note { .. } | MarkKind::Pause | MarkKind::Resume => {}
        }
    }
    for (name, _) in open.keys() {
        regions.entry(name).and_modify(|unended| {
            unended.iterations = None;
            unended.counts.clear();
        });
    }
    regions
}
