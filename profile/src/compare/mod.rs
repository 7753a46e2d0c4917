//! Compares two recordings, telling change from noise. `docs/reading.md` gives the rules.

mod breaks;
mod check;
mod names;
mod render;

use std::collections::BTreeMap;

use serde::Serialize;

pub use self::check::{Budget, Check, CheckError, Limits};
use self::names::Matcher;
use crate::analysis::Cost;
use crate::analysis::flat::{Share, shares};
use crate::analysis::measure::Measure;
use crate::format::facts::{Clock, Host, Mode, Unit};
use crate::notes::Notes;
use crate::read::{Recording, Sample};
use crate::select::{regions, whole_or_part};
use crate::text::{percent, printable};

/// Standard errors in a two-sided 95% interval.
const Z_95: f64 = 1.96;

/// On the wall clock, the emulated host misses fewer ticks than this when it has the machine to
/// itself.
const BUSY_HOST_PERCENT: f64 = 30.0;

const ACROSS_CLOCKS: &str =
    "one run counts instructions and the other time, so only their shares can be compared";

/// Something that two recordings must share to be comparable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Aspect {
    Host,
    Event,
    Vcpus,
    Kernel,
    Qemu,
}

impl Aspect {
    pub const ALL: [Self; 5] = [
        Self::Host,
        Self::Event,
        Self::Vcpus,
        Self::Kernel,
        Self::Qemu,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Host => "host",
            Self::Event => "event",
            Self::Vcpus => "vcpus",
            Self::Kernel => "kernel",
            Self::Qemu => "qemu",
        }
    }

    fn of(self, side: &Side<'_>) -> String {
        let header = &side.recording.header;
        match (self, &header.provenance.kernel_build_id) {
            (Self::Host, _) => header.host.name().to_owned(),
            (Self::Event, _) => {
                let simulation = side.recording.simulation_of(&[side.event]);
                side.event().name.clone()
                    + &simulation.map_or_else(String::new, |it| {
                        format!(" simulated with --cache {}", it.cache)
                    })
                    + if header.wall { " with --wall" } else { "" }
            }
            (Self::Vcpus, _) => header.vcpus.to_string(),
            (Self::Kernel, Some(build_id)) => format!("{} build {build_id}", header.kernel),
            (Self::Kernel, None) => header.kernel.clone(),
            (Self::Qemu, _) => header.provenance.qemu.clone().unwrap_or("none".to_owned()),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum CompareError {
    /// Different clocks are a difference in [`Aspect::Host`], with the [`Clock::name`] of each.
    #[error("{}", describe_difference(*aspect, old, new))]
    Different {
        aspect: Aspect,
        old: String,
        new: String,
    },
    #[error("one recording measures time and the other counts events; choose like events with -e")]
    Units,
    #[error("the region has iterations in only one recording; end it with --count in both")]
    Iterations,
}

fn describe_difference(aspect: Aspect, old: &str, new: &str) -> String {
    let of_clocks = aspect == Aspect::Host && [old, new].contains(&Clock::Instructions.name());
    let (what, old, new) = (aspect.name(), printable(old), printable(new));
    if of_clocks {
        format!(
            "the recordings differ in clock: {old}, then {new}; record both with the same --clock"
        )
    } else {
        format!(
            "the recordings differ in {what}: {old}, then {new}; record both alike, or pass --allow-different {what}"
        )
    }
}

#[derive(Clone, Debug, Default)]
pub struct CompareOptions {
    pub allow_different: Vec<Aspect>,
    /// The regions that the samples were selected by. Their counts make costs per iteration.
    pub regions: Vec<String>,
    /// How far, in percent, one run's speed may drift from another's. The instruction clock
    /// does not drift.
    pub drift_percent: f64,
}

/// One recording's part in a comparison.
struct Side<'a> {
    recording: &'a Recording,
    event: u16,
    all: Cost,
    /// Of a deterministic run's timer. See [`breaks::variance`].
    break_variance: f64,
    iterations: Option<u64>,
}

impl<'a> Side<'a> {
    fn new(recording: &'a Recording, event: u16, wanted_regions: &[String]) -> Self {
        let regions = regions(recording);
        let tests: Vec<_> = wanted_regions
            .iter()
            .map(|name| whole_or_part(name, regions.keys().copied()))
            .collect();
        let mut chosen = regions
            .iter()
            .filter(|(name, _)| tests.iter().any(|test| test(name)));
        let iterations =
            chosen.try_fold(0u64, |sum, (_, region)| sum.checked_add(region.iterations?));
        let mut side = Self {
            recording,
            event,
            all: Cost::default(),
            break_variance: 0.0,
            iterations: iterations.filter(|&n| n > 0),
        };
        side.all = Cost::of(side.samples());
        if recording.header.host == Host::Deterministic && side.event().unit == Unit::Nanoseconds {
            side.break_variance = breaks::variance(side.samples());
        }
        side
    }

    fn samples(&self) -> impl Iterator<Item = &'a Sample> + use<'a> {
        self.recording
            .samples_of(self.event)
            .filter(|sample| sample.mode != Mode::Idle)
    }

    fn event(&self) -> &'a crate::Event {
        self.recording.event(self.event)
    }

    fn measure(&self) -> Measure {
        Measure::of(self.recording, self.event, self.samples())
    }

    fn per_iteration(&self, weight: f64) -> f64 {
        weight / self.iterations.unwrap_or(1) as f64
    }

    /// The weight of a typical sample: the finest step that this recording can show.
    fn quantum(&self) -> f64 {
        self.all.weight as f64 / self.all.samples.max(1) as f64
    }

    /// The variance of a part's weight, from how the whole is divided and from the whole's own
    /// variance. Samples are taken as independent.
    fn variance(&self, part: Cost, whole: Whole) -> f64 {
        let share = percent(part.weight, self.all.weight) / 100.0;
        let of_whole = match whole {
            Whole::Given => 0.0,
            Whole::Deterministic => self.break_variance,
            Whole::Sampled => part.squares,
        };
        part.squares * (1.0 - share) + of_whole * share + (self.quantum() / Z_95).powi(2)
    }
}

/// How well a recording's total is known.
#[derive(Clone, Copy)]
enum Whole {
    /// Exactly, as for a share of it.
    Given,
    Deterministic,
    Sampled,
}

/// One quantity in both recordings.
#[derive(Clone, Copy, Debug, Serialize)]
struct Change {
    old: f64,
    new: f64,
    change: f64,
    /// Half the width of the change's 95% interval, from sampling alone.
    error: f64,
    /// `None` where there was nothing before.
    change_percent: Option<f64>,
    old_share: f64,
    new_share: f64,
    significant: bool,
}

#[derive(Clone, Debug, Serialize)]
struct FunctionChange {
    symbol: String,
    kernel: bool,
    #[serde(rename = "self")]
    own: Change,
    total: Change,
    changed: bool,
}

/// Decides what counts as a change.
struct Judge<'s, 'a> {
    sides: &'s [Side<'a>; 2],
    whole: Whole,
    /// `None` where the machine's speed changes no count.
    drift_percent: Option<f64>,
}

impl Judge<'_, '_> {
    /// Compares `parts` at `z` standard errors.
    fn change(&self, parts: [Cost; 2], z: f64) -> Change {
        let both = |value: &dyn Fn(&Side<'_>, Cost) -> f64| {
            [0, 1].map(|i| value(&self.sides[i], parts[i]))
        };
        let [old, new] = both(&|side, part| side.per_iteration(part.weight as f64));
        let [old_share, new_share] = both(&|side, part| percent(part.weight, side.all.weight));
        let errors = both(&|side, part| side.per_iteration(side.variance(part, self.whole).sqrt()));
        let share_errors = both(&|side, part| {
            side.variance(part, Whole::Given).sqrt() * 100.0 / side.all.weight.max(1) as f64
        });
        let (change, error) = (new - old, errors[0].hypot(errors[1]));

        // A slower or busier machine scales every cost and leaves the shares alone.
        let share_moved =
            (new_share - old_share) * change.signum() > z * share_errors[0].hypot(share_errors[1]);
        let beyond_drift = self
            .drift_percent
            .is_none_or(|drift| change.abs() - z * error > old.min(new) * drift / 100.0);
        Change {
            old,
            new,
            change,
            error: Z_95 * error,
            change_percent: (old > 0.0).then(|| change * 100.0 / old),
            old_share,
            new_share,
            significant: change.abs() > z * error && (share_moved || beyond_drift),
        }
    }
}

/// How many standard errors keep the chance of any false alarm among `tests` under 5%. It is
/// the Bonferroni correction, with Chernoff's bound on the normal tail.
fn z_for(tests: usize) -> f64 {
    (2.0 * (tests.max(1) as f64 / 0.05).ln()).sqrt()
}

#[derive(Serialize)]
pub struct Comparison<'a> {
    #[serde(skip)]
    sides: [Side<'a>; 2],
    #[serde(skip)]
    matcher: Matcher,
    #[serde(skip)]
    measure: Measure,
    event: &'a str,
    unit: Unit,
    /// `None` if the clocks differ.
    clock: Option<Clock>,
    #[serde(flatten)]
    notes: Notes,
    deterministic: bool,
    per_iteration: bool,
    /// Whether the total or any function changed by more than noise.
    changed: bool,
    total: Change,
    /// The largest change in self cost first.
    functions: Vec<FunctionChange>,
}

impl<'a> Comparison<'a> {
    /// Compares the non-idle samples of `old`'s first event.
    pub fn new(
        old: &'a Recording,
        new: &'a Recording,
        options: &CompareOptions,
    ) -> Result<Self, CompareError> {
        let old = Side::new(old, old.sampled_events()[0], &options.regions);
        let events = new.sampled_events();
        let namesake = events
            .iter()
            .find(|&&event| new.event(event).name == old.event().name);
        let sides = [
            old,
            Side::new(new, *namesake.unwrap_or(&events[0]), &options.regions),
        ];
        require_comparable(&sides, &options.allow_different)?;

        let matcher = Matcher::new(sides[0].recording, sides[1].recording);
        let mut paired = BTreeMap::<(String, bool), [Share; 2]>::new();
        for (index, side) in sides.iter().enumerate() {
            let recording = side.recording;
            let names: Vec<_> = recording
                .symbols
                .iter()
                .map(|symbol| (matcher.name(recording, symbol), symbol.kernel))
                .collect();
            for (name, share) in shares(recording, side.samples(), |call| {
                &names[call.symbol as usize]
            }) {
                paired.entry(name.clone()).or_default()[index] = share;
            }
        }

        let deterministic = sides
            .iter()
            .all(|side| side.recording.header.host == Host::Deterministic);
        let clocks = sides.each_ref().map(|side| side.recording.clock);
        let clock = (clocks[0] == clocks[1]).then_some(clocks[0]);
        let measures = sides.each_ref().map(Side::measure);
        // Across clocks, nanoseconds are all that the two have in common.
        let measure = match clock {
            Some(_) => measures[0].max(measures[1]),
            None => measures[0].min(measures[1]),
        };
        let warnings = (sides.iter().zip(["the old run", "the new run"]))
            .flat_map(|(side, run)| side.recording.warnings(run))
            .chain(clock.is_none().then(|| ACROSS_CLOCKS.to_owned()));
        let notes = Notes {
            unit: measure.note(),
            simulation: sides[1].recording.simulation_of(&[sides[1].event]),
            warnings: warnings.collect(),
        };
        let judge = Judge {
            sides: &sides,
            whole: if deterministic {
                Whole::Deterministic
            } else {
                Whole::Sampled
            },
            drift_percent: (clock != Some(Clock::Instructions)).then_some(options.drift_percent),
        };
        let total = judge.change([sides[0].all, sides[1].all], z_for(1));
        let z = z_for(2 * paired.len());
        let mut functions: Vec<_> = (paired.into_iter())
            .map(|((symbol, kernel), shares)| {
                let own = judge.change(shares.map(|share| share.own), z);
                let total = judge.change(shares.map(|share| share.total), z);
                FunctionChange {
                    symbol,
                    kernel,
                    own,
                    total,
                    changed: own.significant || total.significant,
                }
            })
            .collect();
        functions.sort_by(|a, b| {
            let by = |size: fn(&FunctionChange) -> f64| size(b).abs().total_cmp(&size(a).abs());
            by(|function| function.own.change).then(by(|function| function.total.change))
        });
        Ok(Self {
            event: &sides[1].event().name,
            unit: sides[1].event().unit,
            measure,
            clock,
            notes,
            deterministic,
            per_iteration: sides[1].iterations.is_some(),
            changed: total.significant || functions.iter().any(|function| function.changed),
            total,
            functions,
            sides,
            matcher,
        })
    }

    /// What makes the comparison less than it seems.
    pub fn caveats(&self) -> Vec<String> {
        let [old, new] = self.sides.each_ref().map(|side| side.recording);
        let mut caveats = Vec::new();
        if old.sampled_events().len().max(new.sampled_events().len()) > 1 {
            caveats.push(format!(
                "only {} is compared; -e chooses another event",
                printable(self.event)
            ));
        }
        if old.header.guest_user != new.header.guest_user {
            caveats
                .push("only one recording has --guest-user, so callers' totals differ".to_owned());
        }
        for (which, recording) in [("old", old), ("new", new)] {
            let share = recording.accounting.missed_percent();
            if share > BUSY_HOST_PERCENT && recording.clock == Clock::Wall {
                caveats.push(format!(
                    "the {which} run missed {share:.0}% of its ticks, so a change may be a busy host's doing; record on a quieter one, or with --deterministic"
                ));
            }
        }
        caveats
    }
}

fn require_comparable(sides: &[Side<'_>; 2], allowed: &[Aspect]) -> Result<(), CompareError> {
    // A deterministic run's clock goes with its host, and is judged as that.
    let [old, new] = sides.each_ref().map(|side| side.recording);
    let deterministic = [old, new].map(|recording| recording.header.host == Host::Deterministic);
    if old.clock != new.clock && deterministic[0] == deterministic[1] {
        return Err(CompareError::Different {
            aspect: Aspect::Host,
            old: old.clock.name().to_owned(),
            new: new.clock.name().to_owned(),
        });
    }
    // Hardware has no QEMU, so there that difference is only the host's over again.
    let both_have_qemu = sides
        .iter()
        .all(|side| side.recording.header.host != Host::Kvm);
    for aspect in Aspect::ALL {
        let [old, new] = sides.each_ref().map(|side| aspect.of(side));
        if old != new && !allowed.contains(&aspect) && (aspect != Aspect::Qemu || both_have_qemu) {
            return Err(CompareError::Different { aspect, old, new });
        }
    }
    if sides[0].event().unit != sides[1].event().unit {
        return Err(CompareError::Units);
    }
    if sides[0].iterations.is_some() != sides[1].iterations.is_some() {
        return Err(CompareError::Iterations);
    }
    Ok(())
}
