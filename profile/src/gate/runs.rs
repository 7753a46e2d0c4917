//! The recordings of both sides, and the events and regions that they have in common.

use std::collections::{BTreeMap, BTreeSet};

use super::error::{CheckError, GateError};
use crate::compare::comparable::require_comparable;
use crate::compare::side::Side;
use crate::compare::{CompareError, CompareOptions};
use crate::read::Recording;
use crate::regions::{Region, in_order, regions};
use crate::select::any_of;

pub(super) const SIDES: [&str; 2] = ["baseline", "new"];

pub(super) struct Run<'a> {
    pub recording: &'a Recording,
    regions: BTreeMap<&'a str, Region>,
    /// Its own index of each of [`Runs::events`].
    events: Vec<u16>,
}

pub(super) struct Runs<'a> {
    /// Neither is empty.
    pub sides: [Vec<Run<'a>>; 2],
    /// The first is the one that `diff` compares. All recordings have the others.
    pub events: Vec<&'a str>,
    options: &'a CompareOptions,
}

pub(super) fn require_sound(recording: &Recording, which: &'static str) -> Result<(), CheckError> {
    match &recording.outcome {
        _ if !recording.is_finished() => Err(CheckError::Unfinished(which)),
        Some(outcome) if outcome.exit_status != 0 => {
            Err(CheckError::Failed(which, outcome.exit_status))
        }
        _ => Ok(()),
    }
}

impl<'a> Runs<'a> {
    pub fn new(
        recordings: [&'a [Recording]; 2],
        options: &'a CompareOptions,
    ) -> Result<Self, GateError> {
        let (Some(first), Some(_)) = (recordings[0].first(), recordings[1].first()) else {
            return Err(GateError::NoRecording);
        };
        let index_in = |recording: &Recording, name: &str| {
            let names = recording.header.events.iter().map(|it| &it.name);
            (0..=u16::MAX)
                .zip(names)
                .find_map(|(index, it)| (it == name).then_some(index))
        };
        let mut names = Vec::new();
        for recording in recordings[0] {
            let measured = recording.measured_events().into_iter();
            names.extend(measured.map(|event| (event, recording.event(event).name.as_str())));
        }
        names.sort_unstable();
        names.dedup();
        let names = names.into_iter().map(|(_, name)| name);
        let is_shared = |name| {
            recordings
                .into_iter()
                .flatten()
                .all(|it| index_in(it, name).is_some())
        };
        let events: Vec<_> = (names.enumerate())
            .filter_map(|(at, name)| (at == 0 || is_shared(name)).then_some(name))
            .collect();
        let run = |recording: &'a Recording| Run {
            recording,
            regions: regions(recording),
            events: (events.iter())
                .map(|name| {
                    index_in(recording, name).unwrap_or_else(|| recording.measured_events()[0])
                })
                .collect(),
        };
        let sides = recordings.map(|side| side.iter().map(run).collect::<Vec<_>>());
        for other in sides.iter().flatten() {
            for (&ours, &theirs) in sides[0][0].events.iter().zip(&other.events) {
                require_comparable(
                    [(first, ours), (other.recording, theirs)],
                    &options.allow_different,
                )?;
            }
        }
        Ok(Self {
            sides,
            events,
            options,
        })
    }

    /// Those that were asked for, or else all, in the order in which they first began.
    pub fn regions(&self) -> Vec<&'a str> {
        let (wanted, runs) = (&self.options.regions, self.sides.iter().rev().flatten());
        let ordered = runs.flat_map(|run| in_order(&run.regions));
        let mut seen = BTreeSet::new();
        let mut names: Vec<_> = (ordered.map(|(name, _)| name))
            .filter(|it| seen.insert(*it))
            .collect();
        let is_wanted = any_of(wanted, seen.iter().copied());
        names.retain(|name| wanted.is_empty() || is_wanted(name));
        names
    }

    /// A suite may be several programs, each with some of the regions. So this asks whether any seed of
    /// the new side lacks it.
    pub fn has_gone(&self, region: &str) -> bool {
        let [old, new] = self.sides.each_ref().map(|runs| {
            let having = runs.iter().filter(|run| run.regions.contains_key(region));
            having
                .map(|run| run.recording.seed)
                .collect::<BTreeSet<_>>()
        });
        !old.is_empty() && (self.sides[1].iter()).any(|run| !new.contains(&run.recording.seed))
    }

    /// For one of [`Self::events`]. The new side is empty for a region that has gone.
    pub fn measure(
        &self,
        region: Option<&str>,
        event: usize,
    ) -> Result<[Vec<Side<'a>>; 2], GateError> {
        let measure = |Run {
                           recording,
                           regions,
                           events,
                       }: &Run<'a>| match region {
            Some(name) => Some(Side::of_region(
                recording,
                events[event],
                regions.get(name)?,
            )),
            None => Some(Side::of_selection(
                recording,
                events[event],
                &self.options.regions,
            )),
        };
        let mut sides: [Vec<_>; 2] =
            (self.sides.each_ref()).map(|runs| runs.iter().filter_map(measure).collect());
        let region = || region.map(str::to_owned);
        for (side, runs) in SIDES.into_iter().zip(&sides) {
            let mut seen = BTreeSet::new();
            let mut seeds = runs.iter().filter_map(|it| it.recording.seed);
            if let Some(seed) = seeds.find(|&seed| !seen.insert(seed)) {
                return Err(GateError::SameSeed {
                    side,
                    seed,
                    region: region(),
                });
            }
        }
        if !Side::agree_on_iterations(sides.iter().flatten()) {
            return Err(region().map_or(CompareError::Iterations.into(), GateError::Iterations));
        }
        if region().is_some_and(|it| self.has_gone(&it)) {
            sides[1].clear();
        }
        Side::make_alike(sides.iter_mut().flatten());
        Ok(sides)
    }
}
