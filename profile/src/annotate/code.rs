//! A native function's instructions, with the share of each.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::{self, Write};

use super::excerpt::{CONTEXT, LONG_FUNCTION};
use super::listing::{Identity, Listing, function_of, kept_code, leaf, place};
use crate::analysis::Cost;
use crate::analysis::lookup::{LookupError, MOST_CANDIDATES, find_symbols};
use crate::analysis::rates::PerThousand;
use crate::read::{Location, Recording, file_name};
use crate::table::{Paint, Style};
use crate::text::{counted, fit, listing, percent, printable};

#[derive(Debug, thiserror::Error)]
pub enum AnnotateError {
    #[error(transparent)]
    Lookup(#[from] LookupError),
    #[error(
        "no sample stopped in {0:?} itself, so its code was not kept; `vmprof report --callees` shows where its time went"
    )]
    NeverLeaf(String),
    #[error(
        "the code of {0:?} is not in the recording: it was generated with no jitdump, is 32-bit, or its file was not found (see --symfs)"
    )]
    NoCode(String),
}

/// The one function that `wanted` means, and the symbol that it goes by.
fn choose<'a>(
    recording: &'a Recording,
    wanted: &str,
) -> Result<(Identity<'a>, u32), AnnotateError> {
    let sampled: BTreeSet<_> = recording
        .samples
        .iter()
        .filter_map(|sample| Some(recording.frames_of(sample.stack).next()?.location))
        .collect();
    let those = |test: &dyn Fn(&Location, &[crate::read::Call]) -> bool| -> BTreeMap<_, _> {
        (sampled
            .iter()
            .map(|&location| &recording.locations[location as usize]))
        .map(|location| {
            (
                location,
                &recording.calls[location.calls.start as usize..location.calls.end as usize],
            )
        })
        .filter(|(location, calls)| test(location, calls))
        .map(|(location, calls)| (function_of(recording, location), calls[0].symbol))
        .collect()
    };

    let mut found = those(&|location, _| place(function_of(recording, location)) == wanted);
    if found.is_empty() {
        let symbols = find_symbols(recording, wanted)?;
        found = those(&|_, calls| symbols.contains(&calls[0].symbol));
        if found.is_empty() {
            found = those(&|_, calls| calls.iter().any(|call| symbols.contains(&call.symbol)));
        }
    }
    if found.len() > 1 {
        let describe = |(&function, &symbol)| {
            format!(
                "{} ({})",
                place(function),
                recording.label(recording.symbol(symbol))
            )
        };
        let candidates = listing(found.iter().map(describe), MOST_CANDIDATES);
        return Err(LookupError::Ambiguous {
            wanted: wanted.to_owned(),
            candidates,
        }
        .into());
    }
    found
        .pop_first()
        .ok_or_else(|| AnnotateError::NeverLeaf(wanted.to_owned()))
}

pub struct Annotation<'a> {
    recording: &'a Recording,
    symbol: u32,
    listing: Listing<'a>,
    /// For each event, the cost of each instruction.
    costs: Vec<(u16, Vec<Cost>)>,
}

impl<'a> Annotation<'a> {
    /// `wanted` is a name, part of one, or `MODULE+0xSTART`. An inlined function stands for the
    /// one that it was inlined into.
    pub fn new(recording: &'a Recording, wanted: &str) -> Result<Self, AnnotateError> {
        let (function, symbol) = choose(recording, wanted)?;
        let code = (kept_code(recording).remove(&function))
            .ok_or_else(|| AnnotateError::NoCode(wanted.to_owned()))?;
        let hits = |event| {
            recording.samples_of(event).filter_map(move |sample| {
                let location = leaf(recording, sample)
                    .filter(|leaf| function_of(recording, leaf) == function)?;
                Some((location.displacement, Cost::from(sample)))
            })
        };
        let listing = Listing::new(recording, code);
        let costs = recording.sampled_events().into_iter().map(|event| {
            let mut costs = vec![Cost::default(); listing.len()];
            for (displacement, cost) in hits(event) {
                costs[listing.index_at(displacement)] += cost;
            }
            (event, costs)
        });
        Ok(Self {
            recording,
            symbol,
            costs: costs.collect(),
            listing,
        })
    }

    /// Of the function's module. It is empty if that has none.
    pub fn build_id(&self) -> &[u8] {
        &self.recording.modules[self.listing.code.module as usize].build_id
    }

    /// `source` gives a source file's text, if it can be had.
    pub fn write_text(
        &self,
        out: &mut impl Write,
        style: Style,
        whole: bool,
        source: impl Fn(&str) -> Option<String>,
    ) -> io::Result<()> {
        let sums: Vec<u64> = self
            .costs
            .iter()
            .map(|(_, costs)| costs.iter().map(|cost| cost.weight).sum())
            .collect();
        self.write_heading(out, style)?;
        let shown = self.shown(whole);
        let mut files = HashMap::new();
        let mut last_line = None;
        let margin = " ".repeat(8 * self.costs.len());
        let room = style
            .width
            .unwrap_or(usize::MAX)
            .saturating_sub(margin.len());

        for (index, row) in self.listing.rows().enumerate() {
            if !shown[index] {
                if index == 0 || shown[index - 1] {
                    writeln!(out, "{margin}{}", style.paint(Paint::Dim, "…"))?;
                }
                continue;
            }
            if let Some(line) = row.line.filter(|&line| last_line != Some(line)) {
                last_line = Some(line);
                let path = self.recording.text(line.file);
                let lines: &Vec<String> = files.entry(line.file).or_insert_with(|| {
                    source(path)
                        .map(|text| {
                            text.lines()
                                .map(|line| line.trim().replace('\t', " "))
                                .collect()
                        })
                        .unwrap_or_default()
                });
                let text = lines
                    .get((line.line as usize).wrapping_sub(1))
                    .map_or("", String::as_str);
                let text = format!("{}:{}  {text}", file_name(path), line.line);
                writeln!(
                    out,
                    "{margin}{}",
                    style.paint(Paint::Dim, &fit(&printable(text.trim_end()), room))
                )?;
            }
            for ((_, costs), &sum) in self.costs.iter().zip(&sums) {
                let share = percent(costs[index].weight, sum);
                let text = if costs[index].samples == 0 {
                    String::new()
                } else {
                    format!("{share:.2}%")
                };
                write!(
                    out,
                    "{} ",
                    style.paint(Paint::for_share(share), &format!("{text:>7}"))
                )?;
            }
            let text = format!("{:>6x}  {:<6} {}", row.offset, row.label, row.text);
            writeln!(out, "{}", fit(&printable(&text), room))?;
        }
        if shown.contains(&false) {
            style.line(
                out,
                Paint::Dim,
                "Instructions far from any sample are left out; --full shows all.",
            )?;
        }
        Ok(())
    }

    fn write_heading(&self, out: &mut impl Write, style: Style) -> io::Result<()> {
        let recording = self.recording;
        let symbol = recording.symbol(self.symbol);
        let title = format!(
            "{} at {:#x} in {}",
            recording.label(symbol),
            self.listing.code.start,
            recording.text(symbol.module)
        );
        style.line(out, Paint::Bold, &title)?;
        let events: Vec<_> = self.costs.iter().map(|(event, _)| *event).collect();
        let cost_of = |wanted: u16| {
            let mut own = Cost::default();
            let of_event = self.costs.iter().filter(|(event, _)| *event == wanted);
            of_event
                .flat_map(|(_, costs)| costs)
                .for_each(|&cost| own += cost);
            own
        };
        for (column, event) in events.iter().enumerate() {
            let own = cost_of(*event);
            let rate = (recording.instructions_for(*event, &events))
                .and_then(|instructions| PerThousand::new(own, cost_of(instructions)))
                .map_or_else(String::new, |rate| {
                    format!(", {rate} per thousand instructions")
                });
            let share = percent(own.weight, Cost::of(recording.samples_of(*event)).weight);
            let column = if self.costs.len() > 1 {
                format!("Column {}, ", column + 1)
            } else {
                String::new()
            };
            let (name, samples) = (
                &recording.event(*event).name,
                counted(own.samples, "sample"),
            );
            style.line(
                out,
                Paint::Plain,
                &format!("{column}{name}: {samples}, {share:.2}% of the profile{rate}"),
            )?;
        }
        recording.notes(&events).write(out, style)?;
        writeln!(out)
    }

    fn shown(&self, whole: bool) -> Vec<bool> {
        let count = self.listing.len();
        let sampled = |index: usize| self.costs.iter().any(|(_, costs)| costs[index].samples > 0);
        let near_sample = |index: usize| {
            (index.saturating_sub(CONTEXT)..count.min(index + CONTEXT + 1)).any(sampled)
        };
        (0..count)
            .map(|index| whole || count <= LONG_FUNCTION || near_sample(index))
            .collect()
    }
}
