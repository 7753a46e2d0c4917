//! A native function's instructions, with the share of each.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::{self, Write};

use iced_x86::{Decoder, DecoderOptions, Formatter, Instruction, IntelFormatter, OpKind};

use super::{CONTEXT, LONG_FUNCTION};
use crate::analysis::Cost;
use crate::analysis::lookup::{LookupError, MOST_CANDIDATES, find_symbols};
use crate::analysis::rates::PerThousand;
use crate::format::record::{Line, TextId};
use crate::read::{Code, Kind, Location, Recording, Sample, file_name};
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

/// One copy of a function, by its module's path and build id, its start and, if it was generated, its name.
type Identity<'a> = (&'a str, &'a [u8], u64, Option<TextId>);

fn identity(recording: &Recording, module: u32, start: u64, name: Option<TextId>) -> Identity<'_> {
    let module = &recording.modules[module as usize];
    (recording.text(module.name), &module.build_id, start, name)
}

fn function_of<'a>(recording: &'a Recording, location: &Location) -> Identity<'a> {
    let function = recording.functions[location.function as usize];
    let symbol = recording.symbol(recording.calls[location.calls.start as usize].symbol);
    let name = function.name.filter(|_| symbol.kind == Kind::Generated);
    identity(recording, function.module, function.start, name)
}

fn leaf<'a>(recording: &'a Recording, sample: &Sample) -> Option<&'a Location> {
    Some(recording.location_of(recording.frames_of(sample.stack).next()?))
}

/// The one function that `wanted` means, and the symbol that it goes by.
fn choose<'a>(
    recording: &'a Recording,
    wanted: &str,
) -> Result<(Identity<'a>, u32), AnnotateError> {
    let place = |(module, _, start, _): Identity<'_>| format!("{}+{start:#x}", file_name(module));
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
    code: &'a Code,
    /// Decoded as if the function began at address 0.
    instructions: Vec<Instruction>,
    /// For each event, the cost of each instruction.
    costs: Vec<(u16, Vec<Cost>)>,
}

impl<'a> Annotation<'a> {
    /// `wanted` is a name, part of one, or `MODULE+0xSTART`. An inlined function stands for the
    /// one that it was inlined into.
    pub fn new(recording: &'a Recording, wanted: &str) -> Result<Self, AnnotateError> {
        let (function, symbol) = choose(recording, wanted)?;
        // A later copy has the lines that were found later.
        let code = (recording.code.iter().filter(|code| !code.bytes.is_empty()))
            .rfind(|it| identity(recording, it.module, it.start, it.generated_name) == function)
            .ok_or_else(|| AnnotateError::NoCode(wanted.to_owned()))?;
        let hits = |event| {
            recording.samples_of(event).filter_map(move |sample| {
                let location = leaf(recording, sample)
                    .filter(|leaf| function_of(recording, leaf) == function)?;
                Some((location.displacement, Cost::from(sample)))
            })
        };
        let instructions: Vec<_> = Decoder::new(64, &code.bytes, DecoderOptions::NONE)
            .into_iter()
            .collect();
        let costs = recording.sampled_events().into_iter().map(|event| {
            let mut costs = vec![Cost::default(); instructions.len()];
            for (displacement, cost) in hits(event) {
                costs[instructions
                    .partition_point(|instruction| instruction.ip() <= displacement)
                    - 1] += cost;
            }
            (event, costs)
        });
        Ok(Self {
            recording,
            symbol,
            code,
            costs: costs.collect(),
            instructions,
        })
    }

    /// Of the function's module. It is empty if that has none.
    pub fn build_id(&self) -> &[u8] {
        &self.recording.modules[self.code.module as usize].build_id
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
        let labels = self.labels();
        let targets: HashMap<_, _> = self
            .code
            .targets
            .iter()
            .map(|&(at, name)| (at.cast_unsigned(), name))
            .collect();
        let mut formatter = formatter();
        let mut files = HashMap::new();
        let mut last_line = None;
        let margin = " ".repeat(8 * self.costs.len());
        let room = style
            .width
            .unwrap_or(usize::MAX)
            .saturating_sub(margin.len());

        for (index, instruction) in self.instructions.iter().enumerate() {
            if !shown[index] {
                if index == 0 || shown[index - 1] {
                    writeln!(out, "{margin}{}", style.paint(Paint::Dim, "…"))?;
                }
                continue;
            }
            if let Some(line) =
                Line::at(&self.code.lines, instruction.ip()).filter(|&line| last_line != Some(line))
            {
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
            let mut text = String::new();
            if instruction.op0_kind() == OpKind::NearBranch64 {
                formatter.format_mnemonic(instruction, &mut text);
                let target = instruction.near_branch64();
                let name = match (labels.get(&target), targets.get(&target)) {
                    (Some(label), _) => format!(
                        "L{label} {}",
                        if target <= instruction.ip() {
                            "↑"
                        } else {
                            "↓"
                        }
                    ),
                    (_, Some(&name)) => self.recording.text(name).to_owned(),
                    _ => format!("{:#x}", self.code.start.wrapping_add(target)),
                };
                text = format!("{text:<7} {name}");
            } else {
                formatter.format(instruction, &mut text);
            }
            let label = labels
                .get(&instruction.ip())
                .map(|label| format!("L{label}:"))
                .unwrap_or_default();
            let text = format!("{:>6x}  {label:<6} {text}", instruction.ip());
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
            self.code.start,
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
        let count = self.instructions.len();
        let sampled = |index: usize| self.costs.iter().any(|(_, costs)| costs[index].samples > 0);
        let near_sample = |index: usize| {
            (index.saturating_sub(CONTEXT)..count.min(index + CONTEXT + 1)).any(sampled)
        };
        (0..count)
            .map(|index| whole || count <= LONG_FUNCTION || near_sample(index))
            .collect()
    }

    /// Numbers the instructions that are jumped to.
    fn labels(&self) -> BTreeMap<u64, usize> {
        let targets: BTreeSet<u64> = (self.instructions.iter())
            .filter(|instruction| instruction.op0_kind() == OpKind::NearBranch64)
            .map(Instruction::near_branch64)
            .filter(|target| {
                self.instructions
                    .binary_search_by_key(target, Instruction::ip)
                    .is_ok()
            })
            .collect();
        targets.into_iter().zip(1..).collect()
    }
}

fn formatter() -> IntelFormatter {
    let mut formatter = IntelFormatter::new();
    let options = formatter.options_mut();
    options.set_first_operand_char_index(8);
    options.set_space_after_operand_separator(true);
    options.set_rip_relative_addresses(true);
    options.set_show_branch_size(false);
    options.set_hex_prefix("0x");
    options.set_hex_suffix("");
    options.set_uppercase_hex(false);
    formatter
}
