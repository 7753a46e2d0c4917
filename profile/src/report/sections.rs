//! What a report holds, and how it is gathered from a recording.

use std::io::{self, Write};

use serde::Serialize;

use super::rows::{self, Grouping, Row};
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
pub(super) struct Section<'a> {
    pub(super) event: &'a str,
    unit: Unit,
    pub(super) samples: u64,
    weight: u64,
    #[serde(skip)]
    pub(super) described_weight: String,
    #[serde(flatten)]
    pub(super) quality: Quality<'a>,
    /// How many rows fell short of the least share that was asked for.
    pub(super) hidden_rows: usize,
    pub(super) rows: Vec<Row>,
}

#[derive(Serialize)]
pub struct Report<'a> {
    #[serde(skip)]
    pub(super) recording: &'a Recording,
    #[serde(skip)]
    pub(super) view: View,
    host: Host,
    clock: Clock,
    #[serde(flatten)]
    pub(super) notes: Notes,
    pub(super) events: Vec<Section<'a>>,
}

impl<'a> Report<'a> {
    /// Rows whose total share is under `min_percent` are left out.
    pub fn new(
        recording: &'a Recording,
        view: View,
        min_percent: f64,
    ) -> Result<Self, LookupError> {
        let focus = match &view {
            View::Callers(name) | View::Callees(name) if !recording.samples.is_empty() => {
                find_symbols(recording, name)?
            }
            _ => Vec::new(),
        };
        let section = |event| {
            let samples = recording.samples_of(event);
            let all = Cost::of(samples.clone());
            let mut rows = match &view {
                View::Flat(grouping) => rows::flat(recording, event, *grouping),
                View::Tree => tree::rows(recording, event, None, min_percent),
                View::Callers(_) => tree::rows(
                    recording,
                    event,
                    Some((&focus, tree::Toward::Callers)),
                    min_percent,
                ),
                View::Callees(_) => tree::rows(
                    recording,
                    event,
                    Some((&focus, tree::Toward::Callees)),
                    min_percent,
                ),
            };
            let before = rows.len();
            if matches!(view, View::Flat(_)) {
                rows.retain(|row| row.total_percent >= min_percent);
            }
            Section {
                event: &recording.event(event).name,
                unit: recording.event(event).unit,
                samples: all.samples,
                weight: all.weight,
                described_weight: recording.describe_weight(event),
                quality: Quality::of(recording, samples),
                hidden_rows: before - rows.len(),
                rows,
            }
        };
        let sampled = recording.sampled_events();
        let events = sampled.iter().copied().map(section).collect();
        Ok(Self {
            recording,
            view,
            host: recording.header.host,
            clock: recording.clock,
            notes: recording.notes(&sampled),
            events,
        })
    }

    pub fn write_json(&self, out: &mut impl Write) -> io::Result<()> {
        crate::write_json(out, self)
    }
}
