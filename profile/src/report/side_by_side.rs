//! The flat reports of several events, joined into one row for each subject.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;

use super::rows::{Row, Subject};
use crate::analysis::Cost;
use crate::analysis::rates::PerThousand;
use crate::read::Recording;

#[derive(Clone, Copy, Default, Serialize)]
pub(super) struct Part<'a> {
    event: &'a str,
    pub self_percent: f64,
    self_samples: u64,
    self_weight: u64,
    pub per_thousand_instructions: Option<PerThousand>,
}

impl Part<'_> {
    fn cost(&self) -> Cost {
        Cost {
            samples: self.self_samples,
            weight: self.self_weight,
            ..Cost::default()
        }
    }
}

#[derive(Serialize)]
pub(super) struct JoinedRow<'a> {
    #[serde(flatten)]
    pub subject: Subject,
    pub events: Vec<Part<'a>>,
}

/// `rows` has the rows of each of `events`. Those with no cost of their own are left out, and the
/// costliest in the first event come first.
pub(super) fn join<'a>(
    recording: &'a Recording,
    events: &[u16],
    rows: &[Vec<Row>],
) -> Vec<JoinedRow<'a>> {
    let blank = |&event: &u16| Part {
        event: &recording.event(event).name,
        ..Part::default()
    };
    let mut joined = BTreeMap::<&Subject, Vec<Part>>::new();
    for (column, rows) in rows.iter().enumerate() {
        for row in rows.iter().filter(|row| row.self_samples > 0) {
            let parts = joined.entry(&row.subject);
            let part = &mut parts.or_insert_with(|| events.iter().map(blank).collect())[column];
            part.self_percent += row.self_percent;
            part.self_samples += row.self_samples;
            part.self_weight += row.self_weight;
        }
    }
    for (column, &event) in events.iter().enumerate() {
        let instructions = recording.instructions_for(event, events);
        let Some(base) = events.iter().position(|&it| Some(it) == instructions) else {
            continue;
        };
        for parts in joined.values_mut() {
            parts[column].per_thousand_instructions =
                PerThousand::new(parts[column].cost(), parts[base].cost());
        }
    }
    let row = |(subject, events): (&Subject, _)| JoinedRow {
        subject: subject.clone(),
        events,
    };
    let mut joined: Vec<_> = joined.into_iter().map(row).collect();
    joined.sort_by_cached_key(|row| {
        Reverse(Vec::from_iter(row.events.iter().map(|it| it.self_weight)))
    });
    joined
}
