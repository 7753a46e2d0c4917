//! What two recordings must share to be compared.

use crate::format::facts::{Clock, Host};
use crate::read::{Frames, Recording};
use crate::text::printable;

/// On the wall clock, the emulated host misses fewer ticks than this when it has the machine to
/// itself.
const BUSY_HOST_PERCENT: f64 = 30.0;

const ACROSS_CLOCKS: &str =
    "one run counts instructions and the other time, so only their shares can be compared";

const ONLY_NATIVE: &str = "only one side has scripts' frames, so native frames are compared";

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

    fn of(self, (recording, event): (&Recording, u16)) -> String {
        let header = &recording.header;
        match (self, &header.provenance.kernel_build_id) {
            (Self::Host, _) => header.host.name().to_owned(),
            (Self::Event, _) => {
                let simulation = recording.simulation_of(&[event]);
                recording.event(event).name.clone()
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

/// Each side is a recording and one of its events.
pub(crate) fn require_comparable(
    sides: [(&Recording, u16); 2],
    allowed: &[Aspect],
) -> Result<(), CompareError> {
    // A deterministic run's clock goes with its host, and is judged as that.
    let [old, new] = sides.map(|side| side.0);
    let deterministic = [old, new].map(|recording| recording.header.host == Host::Deterministic);
    if old.clock != new.clock && deterministic[0] == deterministic[1] {
        return Err(CompareError::Different {
            aspect: Aspect::Host,
            old: old.clock.name().to_owned(),
            new: new.clock.name().to_owned(),
        });
    }
    // Hardware has no QEMU, so there that difference is only the host's over again.
    let both_have_qemu = sides.iter().all(|side| side.0.header.host != Host::Kvm);
    for aspect in Aspect::ALL {
        let [old, new] = sides.map(|side| aspect.of(side));
        if old != new && !allowed.contains(&aspect) && (aspect != Aspect::Qemu || both_have_qemu) {
            return Err(CompareError::Different { aspect, old, new });
        }
    }
    if old.event(sides[0].1).unit != new.event(sides[1].1).unit {
        return Err(CompareError::Units);
    }
    Ok(())
}

/// What makes two comparable recordings less alike than they seem. `are_alone` on their sides.
pub(crate) fn warnings(old: &Recording, new: &Recording, are_alone: bool) -> Vec<String> {
    let seeds = old
        .seed
        .zip(new.seed)
        .filter(|(old, new)| are_alone && old != new);
    let seeds = seeds.map(|(old, new)| {
        format!("the runs have the seeds {old} and {new}, so a change may be chance; record both with one --seed")
    });
    let clocks = (old.clock != new.clock).then(|| ACROSS_CLOCKS.to_owned());
    let is_native = [old, new].iter().any(|it| it.kept_frames == Frames::Native);
    let frames =
        (is_native && old.has_scripts() != new.has_scripts()).then(|| ONLY_NATIVE.to_owned());
    clocks.into_iter().chain(seeds).chain(frames).collect()
}

pub(crate) fn only_one_event(event: &str) -> String {
    format!(
        "only {} is compared; -e chooses another event",
        printable(event)
    )
}

/// What the user should mend in how the two were recorded.
pub(crate) fn caveats(old: &Recording, new: &Recording) -> Vec<String> {
    let mut caveats = Vec::new();
    if old.header.guest_user != new.header.guest_user {
        caveats.push("only one recording has --guest-user, so callers' totals differ".to_owned());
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
