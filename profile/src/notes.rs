//! The sentences that a view prints so that its figures are not misread.

use std::io::{self, Write};

use crate::analysis::measure::Measure;
use crate::format::facts::{Accounting, Clock, Host};
use crate::format::simulation::Simulation;
use crate::read::Recording;
use crate::table::{Paint, Style};
use crate::text::{counted, percent, printable};
use crate::unpaired::UnpairedMarks;

impl Host {
    /// What the host's times mean, where it has the clock that it implies.
    pub fn describe(self) -> &'static str {
        match self {
            Self::Kvm => "hardware KVM",
            Self::Emulated => "emulated host, so times are emulated",
            Self::Deterministic => "deterministic: 1 ns is one emulated instruction",
        }
    }

    /// The host and its clock, for a heading.
    pub fn describe_with(self, clock: Clock) -> &'static str {
        match (self, clock) {
            (Self::Emulated, Clock::Instructions) => "emulated host, instruction clock",
            _ => self.describe(),
        }
    }
}

impl Clock {
    /// How to read a position or a duration, unless it is real time.
    pub(crate) fn time_note(self) -> Option<&'static str> {
        (self == Self::Instructions).then_some(
            "Times are on the recording's clock: 1 ns is one instruction, or 1 ns with the guest idle.",
        )
    }
}

impl Measure {
    /// What the costs are and what they hide, if they come from the instruction clock.
    pub fn note(self) -> Option<&'static str> {
        match self {
            Self::Count | Self::Time => None,
            Self::Instructions => Some(
                "Costs are instructions, not time: cache misses, slow instructions and host I/O do not show.",
            ),
            Self::Mixed => Some(
                "Costs are instructions (1 ns each) plus time asleep or idle: cache misses, slow instructions and host I/O do not show.",
            ),
        }
    }
}

impl Accounting {
    /// What to say of `run`, if it missed more than a tenth of its ticks.
    pub fn missed_ticks_warning(&self, run: &str, host: Host, clock: Clock) -> Option<String> {
        let (taken, missed) = (u128::from(self.taken), u128::from(self.missed_ticks));
        let fix = match (host, clock) {
            (Host::Emulated, Clock::Wall) => "lower -F, or use --clock instructions",
            _ => "lower -F",
        };
        (missed * 10 > taken + missed).then(|| {
            format!(
                "{run} missed {:.1}% of its ticks, so shares may be skewed and totals are too low; {fix}",
                self.missed_percent()
            )
        })
    }

    pub(crate) fn missed_percent(&self) -> f64 {
        percent(
            self.missed_ticks,
            self.taken.saturating_add(self.missed_ticks),
        )
    }
}

/// What one view has to say besides its figures. Only `runtime_notes` may quote the guest.
#[derive(Clone, Debug, Default, serde::Serialize)]
pub struct Notes {
    /// What the costs are, where they are not plain time or counts.
    #[serde(skip)]
    pub(crate) unit: Option<&'static str>,
    pub(crate) simulation: Option<Simulation>,
    pub(crate) warnings: Vec<String>,
    /// Only for views that are plain text or JSON.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) runtime_notes: Vec<String>,
}

impl Notes {
    pub fn unit(&self) -> Option<&'static str> {
        self.unit
    }

    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// What the costs are and how they were simulated, each as a sentence.
    pub fn explanations(&self) -> Vec<String> {
        let simulated = self.simulation.iter().flat_map(Simulation::describe);
        self.unit
            .map(str::to_owned)
            .into_iter()
            .chain(simulated)
            .collect()
    }

    /// The explanations, then the warnings, each as a sentence.
    pub fn lines(&self) -> Vec<String> {
        self.painted().map(|(_, line)| line).collect()
    }

    fn painted(&self) -> impl Iterator<Item = (Paint, String)> {
        let explanations = self.explanations().into_iter();
        let warnings = self.warnings.iter();
        let runtimes = self.runtime_notes.iter();
        explanations
            .chain(runtimes.map(|note| format!("{}.", printable(note.trim_end_matches('.')))))
            .map(|line| (Paint::Plain, line))
            .chain(warnings.map(|warning| (Paint::Warm, format!("Warning: {warning}."))))
    }

    pub(crate) fn write(&self, out: &mut impl Write, style: Style) -> io::Result<()> {
        self.painted()
            .try_for_each(|(paint, line)| style.line(out, paint, &line))
    }
}

impl Recording {
    pub(crate) fn describe_host(&self) -> &'static str {
        self.header.host.describe_with(self.clock)
    }

    /// The first line of a report on an event.
    pub(crate) fn heading_of(&self, event: u16, samples: u64) -> String {
        format!(
            "{}: {}, {} ({})",
            self.event(event).name,
            counted(samples, "sample"),
            self.describe_weight(event),
            self.describe_source(event),
        )
    }

    /// Where an event's counts come from, for a heading.
    pub(crate) fn describe_source(&self, event: u16) -> &'static str {
        match self.simulation_of(&[event]) {
            Some(_) => "simulated",
            None => self.describe_host(),
        }
    }

    /// `run` is what to call this recording's run.
    pub(crate) fn warnings(&self, run: &str) -> Vec<String> {
        let missed = (self.accounting).missed_ticks_warning(run, self.header.host, self.clock);
        let mut unpaired = UnpairedMarks::default();
        // Until the run has ended, a region's end may be yet to come.
        if self.outcome.is_some() {
            self.marks
                .iter()
                .for_each(|mark| unpaired.add_in(mark.scope, &mark.kind));
        }
        missed.into_iter().chain(unpaired.warning(run)).collect()
    }

    /// For a view of `events`.
    pub(crate) fn notes(&self, events: &[u16]) -> Notes {
        let measures = events.iter().map(|&event| self.measure(event));
        // Beside simulated events, to say that misses do not show would be wrong.
        let simulation = self.simulation_of(events);
        let is_misleading =
            |measure: &Measure| simulation.is_some() && *measure == Measure::Instructions;
        Notes {
            unit: measures
                .max()
                .filter(|it| !is_misleading(it))
                .and_then(Measure::note),
            simulation,
            warnings: self.warnings("the run"),
            runtime_notes: Vec::new(),
        }
    }

    /// The same as sentences, for a file that others will open.
    pub(crate) fn export_notes(&self, events: &[u16]) -> Vec<String> {
        [self.selection_notes.clone(), self.notes(events).lines()].concat()
    }

    /// The same, with what the recorder had to say of languages' runtimes.
    pub(crate) fn notes_with_runtimes(&self, events: &[u16]) -> Notes {
        const MOST_NOTES: usize = 16;
        let notes = self.runtime_notes.iter().take(MOST_NOTES);
        Notes {
            runtime_notes: notes.map(|&note| self.text(note).to_owned()).collect(),
            ..self.notes(events)
        }
    }
}
