//! Selectors: choosing samples by process, thread, event, vCPU, mode, time and region.

use std::collections::BTreeSet;
use std::ops::{Range, RangeInclusive};

use crate::format::counts::ExactCount;
use crate::format::facts::Mode;
use crate::format::record::Thread;
use crate::read::{Recording, Sample};
use crate::regions::{Region, regions};
use crate::text::{counted, duration, listing, printable};

/// Which samples to keep. Any value of a selector may match, and an empty selector is not used.
#[derive(Clone, Debug, Default)]
pub struct Selectors {
    /// Parts of the names that held at the time of the sample.
    pub processes: Vec<String>,
    pub threads: Vec<String>,
    pub pids: Vec<RangeInclusive<u32>>,
    pub tids: Vec<RangeInclusive<u32>>,
    /// A whole name, or else part of one.
    pub events: Vec<String>,
    pub cpus: Vec<RangeInclusive<u32>>,
    pub modes: Vec<Mode>,
    /// Nanoseconds from the start of sampling.
    pub times: Vec<Range<u64>>,
    /// A whole name, or else part of one.
    pub regions: Vec<String>,
    /// One selector must match, instead of all.
    pub any: bool,
    /// Keep exactly the samples that would otherwise be dropped.
    pub invert: bool,
}

/// A selector's value that no sample has.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("no sample matches {selector} {value}; the recording has: {present}")]
pub struct Unmatched {
    selector: &'static str,
    value: String,
    present: String,
}

/// A whole name beats a part, so that `load` need not select `preload` too.
fn whole_or_part<'a>(
    wanted: &'a str,
    mut names: impl Iterator<Item = &'a str>,
) -> impl Fn(&str) -> bool + 'a {
    let whole = names.any(|name| name == wanted);
    move |name| {
        if whole {
            name == wanted
        } else {
            name.contains(wanted)
        }
    }
}

/// Whether any of `wanted` chooses a name, as [`whole_or_part`] would among `names`.
pub(crate) fn any_of<'a>(
    wanted: &'a [String],
    names: impl Iterator<Item = &'a str> + Clone,
) -> impl Fn(&str) -> bool {
    let tests: Vec<_> = wanted
        .iter()
        .map(|it| whole_or_part(it, names.clone()))
        .collect();
    move |name| tests.iter().any(|test| test(name))
}

/// One value of a selector, reduced to a quick test.
enum Test {
    Thread(Vec<bool>),
    Event(Vec<bool>),
    Cpu(RangeInclusive<u32>),
    Mode(Mode),
    Time(Range<u64>),
    AnyRegion(Vec<Region>),
}

impl Test {
    fn passes(&self, recording: &Recording, sample: &Sample) -> bool {
        match self {
            Self::Thread(threads) => threads[sample.thread as usize],
            Self::Event(events) => events[usize::from(sample.event)],
            Self::Cpu(cpus) => cpus.contains(&sample.cpu.into()),
            Self::Mode(mode) => sample.mode == *mode,
            Self::Time(span) => span.contains(&sample.time_ns),
            Self::AnyRegion(regions) => regions.iter().any(|it| it.holds(recording, sample)),
        }
    }

    /// What was counted exactly needs no sample.
    fn finds_any(&self, recording: &Recording) -> bool {
        let mut events = (0..=u16::MAX).take(recording.header.events.len());
        let mut counts = recording.marks.iter().flat_map(|mark| &mark.counts);
        let is_counted = match self {
            Self::AnyRegion(regions) => {
                events.any(|event| regions.iter().any(|it| it.count(event).is_some()))
            }
            Self::Event(events) => {
                counts.any(|it| events.get(usize::from(it.event)) == Some(&true))
            }
            _ => false,
        };
        is_counted
            || recording
                .samples
                .iter()
                .any(|it| self.passes(recording, it))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Process,
    Thread,
    Pid,
    Tid,
    Event,
    Cpu,
    Mode,
    Time,
    Region,
}

impl Kind {
    fn option(self) -> &'static str {
        match self {
            Self::Process => "--process",
            Self::Thread => "--thread",
            Self::Pid => "--pid",
            Self::Tid => "--tid",
            Self::Event => "--event",
            Self::Cpu => "--cpu",
            Self::Mode => "--mode",
            Self::Time => "--time",
            Self::Region => "--region",
        }
    }

    /// What the recording offers this selector.
    fn present(self, recording: &Recording) -> String {
        const MOST: usize = 60;
        fn distinct<T: Ord + ToString>(values: impl Iterator<Item = T>) -> String {
            let mut set = BTreeSet::new();
            set.extend(values);
            listing(set.iter().map(T::to_string), MOST)
        }
        let samples = recording.samples.iter();
        let threads = samples.clone().map(|sample| recording.thread_of(sample));
        match self {
            Self::Process => distinct(threads.map(|t| recording.text(t.process_name))),
            Self::Thread => distinct(threads.map(|t| recording.text(t.name))),
            Self::Pid => distinct(threads.map(|thread| thread.task.pid)),
            Self::Tid => distinct(threads.map(|thread| thread.task.tid)),
            Self::Event => distinct(samples.map(|s| &recording.event(s.event).name)),
            Self::Cpu => distinct(samples.map(|sample| sample.cpu)),
            Self::Mode => distinct(samples.map(|sample| sample.mode.name())),
            Self::Time => format!("0..{}", duration(recording.duration_ns() as f64)),
            Self::Region => distinct(regions(recording).into_keys()),
        }
    }
}

/// Selectors made ready for one recording.
pub(crate) struct Selection {
    /// The values of one selector are next to each other.
    values: Vec<(Kind, String, Test)>,
    any: bool,
    invert: bool,
}

impl Selection {
    pub fn new(recording: &Recording, selectors: &Selectors) -> Self {
        let threads = |test: &dyn Fn(&Thread) -> bool| {
            Test::Thread(recording.threads.iter().map(test).collect())
        };
        let quoted = |name: &str| format!("{name:?}");
        let ids = |ids: &RangeInclusive<u32>| match (ids.start(), ids.end()) {
            (first, last) if first == last => first.to_string(),
            (first, last) => format!("{first}-{last}"),
        };
        let mut values = Vec::new();
        for part in &selectors.processes {
            let test = threads(&|thread| recording.text(thread.process_name).contains(part));
            values.push((Kind::Process, quoted(part), test));
        }
        for part in &selectors.threads {
            let test = threads(&|thread| recording.text(thread.name).contains(part));
            values.push((Kind::Thread, quoted(part), test));
        }
        for pids in &selectors.pids {
            values.push((
                Kind::Pid,
                ids(pids),
                threads(&|t| pids.contains(&t.task.pid)),
            ));
        }
        for tids in &selectors.tids {
            values.push((
                Kind::Tid,
                ids(tids),
                threads(&|t| tids.contains(&t.task.tid)),
            ));
        }
        let events = recording.header.events.iter();
        let names: Vec<_> = events.map(|event| event.name.to_lowercase()).collect();
        for name in &selectors.events {
            let (wanted, names) = (name.to_lowercase(), names.iter().map(String::as_str));
            let test = Test::Event(names.clone().map(whole_or_part(&wanted, names)).collect());
            values.push((Kind::Event, quoted(name), test));
        }
        for cpus in &selectors.cpus {
            values.push((Kind::Cpu, ids(cpus), Test::Cpu(cpus.clone())));
        }
        for &mode in &selectors.modes {
            values.push((Kind::Mode, mode.name().to_owned(), Test::Mode(mode)));
        }
        for span in &selectors.times {
            let end = if span.end == u64::MAX {
                String::new()
            } else {
                duration(span.end as f64)
            };
            let shown = format!("{}..{end}", duration(span.start as f64));
            values.push((Kind::Time, shown, Test::Time(span.clone())));
        }
        for name in &selectors.regions {
            let regions = regions(recording);
            let matches = whole_or_part(name, regions.keys().copied());
            let chosen = regions.into_iter().filter(|(name, _)| matches(name));
            let test = Test::AnyRegion(chosen.map(|(_, region)| region).collect());
            values.push((Kind::Region, quoted(name), test));
        }
        Self {
            values,
            any: selectors.any,
            invert: selectors.invert,
        }
    }

    pub fn keeps(&self, recording: &Recording, sample: &Sample) -> bool {
        let mut selectors = (self.values.chunk_by(|a, b| a.0 == b.0)).map(|values| {
            values
                .iter()
                .any(|(_, _, test)| test.passes(recording, sample))
        });
        let matches = if self.any && !self.values.is_empty() {
            selectors.any(|matches| matches)
        } else {
            selectors.all(|matches| matches)
        };
        matches != self.invert
    }

    /// Leaves of a mark's counts what is still true of the selection.
    pub fn narrow(&self, counts: &mut Vec<ExactCount>) {
        let tests = |kind| {
            let values = self.values.iter().filter(move |it| it.0 == kind);
            values.map(|(_, _, test)| test)
        };
        let is_counted = |kind| matches!(kind, Kind::Event | Kind::Mode | Kind::Region);
        let is_plain = !self.invert && (!self.any || self.values.is_empty());
        if !is_plain || !self.values.iter().all(|it| is_counted(it.0)) {
            return counts.clear();
        }
        let allows = |kind, passes: &dyn Fn(&Test) -> bool| {
            tests(kind).next().is_none() || tests(kind).any(passes)
        };
        let has_mode = |mode| {
            allows(
                Kind::Mode,
                &|it| matches!(it, Test::Mode(it) if *it == mode),
            )
        };
        counts.retain_mut(|count| {
            count.user *= u64::from(has_mode(Mode::User));
            count.kernel *= u64::from(has_mode(Mode::Kernel));
            let event = usize::from(count.event);
            allows(
                Kind::Event,
                &|it| matches!(it, Test::Event(it) if it.get(event) == Some(&true)),
            )
        });
    }

    pub fn unmatched(&self, recording: &Recording) -> Vec<Unmatched> {
        self.values
            .iter()
            .filter(|(_, _, test)| !test.finds_any(recording))
            .map(|(kind, value, _)| Unmatched {
                selector: kind.option(),
                value: value.clone(),
                present: kind.present(recording),
            })
            .collect()
    }

    /// `--process "a","b" --mode user`, unless it keeps every sample.
    fn describe(&self) -> Option<String> {
        let selectors = self.values.chunk_by(|a, b| a.0 == b.0).map(|values| {
            let list: Vec<_> = values.iter().map(|(_, value, _)| value.as_str()).collect();
            format!("{} {}", values[0].0.option(), list.join(","))
        });
        let switches = [(self.any, "--any"), (self.invert, "--invert")];
        let switches = switches.iter().filter(|it| it.0).map(|it| it.1.to_owned());
        let words: Vec<_> = selectors.chain(switches).collect();
        (!self.values.is_empty() || self.invert).then(|| words.join(" "))
    }
}

impl Recording {
    /// Drops the samples that `selectors` do not choose, counting them as filtered.
    #[must_use = "a value that matches nothing is usually a mistake that the user should hear of"]
    pub fn select(&mut self, selectors: &Selectors) -> Vec<Unmatched> {
        let selection = Selection::new(self, selectors);
        let unmatched = selection.unmatched(self);
        let before = self.sample_count();
        let mut samples = std::mem::take(&mut self.samples);
        samples.retain(|sample| selection.keeps(self, sample));
        self.samples = samples;
        let seats = std::mem::take(&mut self.seats).into_iter();
        self.seats = seats.filter(|seat| selection.keeps(self, seat)).collect();
        (self.marks.iter_mut()).for_each(|mark| selection.narrow(&mut mark.counts));
        self.accounting.filtered = self
            .accounting
            .filtered
            .saturating_add(before - self.sample_count());
        let left_out = counted(before - self.sample_count(), "sample");
        let note =
            |by: String| format!("Selected by {}, which left out {left_out}.", printable(&by));
        self.selection_notes.extend(selection.describe().map(note));
        unmatched
    }
}
