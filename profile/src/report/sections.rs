//! What a report holds, and how it is gathered from a recording.

use std::io::{self, Write};

use serde::Serialize;

use super::keyed::{self, KeyedRow};
use super::layout::Layout;
use super::rows::{self, Grouping, Row};
use super::side_by_side::{self, JoinedRow};
use super::states::ThreadStates;
use super::tree;
use crate::analysis::Cost;
use crate::analysis::lookup::{LookupError, find_symbols};
use crate::analysis::quality::Quality;
use crate::format::facts::{Clock, Host, Unit};
use crate::notes::Notes;
use crate::read::Recording;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum View {
    Flat(Grouping),
    /// From the outermost functions down.
    Tree,
    /// From one function up.
    Callers(String),
    /// From one function down.
    Callees(String),
}

#[derive(Serialize)]
#[serde(untagged)]
pub(super) enum Rows {
    Plain(Vec<Row>),
    Keyed(Vec<KeyedRow>),
}

#[derive(Serialize)]
pub(super) struct Section<'a> {
    #[serde(skip)]
    pub(super) id: u16,
    pub(super) event: &'a str,
    unit: Unit,
    pub(super) samples: u64,
    weight: u64,
    #[serde(flatten)]
    pub(super) quality: Quality<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) threads: Option<ThreadStates<'a>>,
    /// How many rows fell short of the least share, or past the most rows, that was asked for.
    pub(super) hidden_rows: usize,
    pub(super) rows: Rows,
}

#[derive(Serialize)]
pub struct Report<'a> {
    #[serde(skip)]
    pub(super) recording: &'a Recording,
    #[serde(skip)]
    pub(super) view: View,
    #[serde(skip)]
    pub(super) layout: Layout,
    host: Host,
    clock: Clock,
    #[serde(flatten)]
    pub(super) notes: Notes,
    pub(super) events: Vec<Section<'a>>,
    /// For a flat view of several events.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) side_by_side: Option<Vec<JoinedRow<'a>>>,
    #[serde(skip)]
    pub(super) hidden_joined_rows: usize,
}

impl<'a> Report<'a> {
    /// Rows whose total share is under `min_percent` are left out.
    pub fn new(
        recording: &'a Recording,
        view: View,
        min_percent: f64,
    ) -> Result<Self, LookupError> {
        let layout = Layout {
            min_percent,
            ..Layout::default()
        };
        Self::with_layout(recording, view, layout)
    }

    pub fn with_layout(
        recording: &'a Recording,
        view: View,
        layout: Layout,
    ) -> Result<Self, LookupError> {
        let min_percent = layout.min_percent;
        let focus = match &view {
            View::Callers(name) | View::Callees(name) if !recording.samples.is_empty() => {
                find_symbols(recording, name)?
            }
            _ => Vec::new(),
        };
        let rows_of = |&event: &u16| {
            let tree = |from| tree::rows(recording, event, from, min_percent);
            match &view {
                View::Flat(_) if !layout.keys.is_empty() => Vec::new(),
                View::Flat(grouping) => rows::flat(recording, event, *grouping),
                View::Tree => tree(None),
                View::Callers(_) => tree(Some((&focus, tree::Toward::Callers))),
                View::Callees(_) => tree(Some((&focus, tree::Toward::Callees))),
            }
        };
        let sampled = recording.sampled_events();
        let rows: Vec<_> = sampled.iter().map(rows_of).collect();
        // Side by side there are only self costs, and only of the plain groupings.
        let is_joined = matches!(view, View::Flat(_)) && layout.keys.is_empty() && !layout.by_total;
        let mut side_by_side = (is_joined && sampled.len() > 1)
            .then(|| side_by_side::join(recording, &sampled, &rows));
        let hidden_joined_rows = side_by_side.as_mut().map_or(0, |rows| {
            let before = rows.len();
            rows.retain(|row| row.events.iter().any(|it| it.self_percent >= min_percent));
            rows.truncate(layout.most_rows.unwrap_or(usize::MAX));
            before - rows.len()
        });
        let section = |(event, mut rows): (u16, Vec<Row>)| {
            let samples = recording.samples_of(event);
            let all = Cost::of(samples.clone());
            let percents = |row: &Row| [row.self_percent, row.total_percent];
            let (hidden_rows, rows) = match view {
                View::Flat(_) if !layout.keys.is_empty() => {
                    let mut rows = keyed::rows(recording, event, &layout.keys);
                    let percents = |row: &KeyedRow| [row.self_percent, row.total_percent];
                    (layout.arrange(&mut rows, percents), Rows::Keyed(rows))
                }
                View::Flat(_) => (layout.arrange(&mut rows, percents), Rows::Plain(rows)),
                _ => (layout.prune_tree(&mut rows), Rows::Plain(rows)),
            };
            Section {
                id: event,
                event: &recording.event(event).name,
                unit: recording.event(event).unit,
                samples: all.samples,
                weight: all.weight,
                quality: Quality::of(recording, samples),
                threads: (matches!(view, View::Flat(Grouping::Symbol | Grouping::Thread)))
                    .then(|| ThreadStates::new(recording, event).filter(|_| layout.keys.is_empty()))
                    .flatten(),
                hidden_rows,
                rows,
            }
        };
        let events = sampled.iter().copied().zip(rows).map(section).collect();
        Ok(Self {
            recording,
            view,
            layout,
            host: recording.header.host,
            clock: recording.clock,
            notes: recording.notes_with_runtimes(&sampled),
            events,
            side_by_side,
            hidden_joined_rows,
        })
    }

    pub fn write_json(&self, out: &mut impl Write) -> io::Result<()> {
        crate::write_json(out, self)
    }
}
