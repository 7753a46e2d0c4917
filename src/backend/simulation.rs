//! Decides whether a run's counters are simulated, and by which models.

use pmu::event::{Counter, EventKind, EventSpec};
use pmu::{NoSource, Sources};
use simulator::Models;

use crate::config::RunConfig;

fn counters(events: &[EventSpec]) -> impl Iterator<Item = (Counter, &EventSpec)> {
    events.iter().filter_map(|event| match event.kind {
        EventKind::Counter(counter) => Some((counter, event)),
        _ => None,
    })
}

/// Whether the simulator is what counts `counter` for a host that cannot, because of `why`. Where the
/// host only forbids it, its real count is a `sysctl` away.
pub fn stands_in(counter: Counter, why: NoSource) -> bool {
    why != NoSource::Forbidden && counter.simulated().is_some()
}

/// The first of `events` that needs the simulator on a host with these sources, and why.
pub fn needed_by<'a>(
    events: &'a [EventSpec],
    sources: &Sources,
) -> Option<(&'a EventSpec, NoSource)> {
    counters(events).find_map(|(counter, event)| {
        let why = sources.for_rings(event.rings).of(counter).err()?;
        stands_in(counter, why).then_some((event, why))
    })
}

/// Those that the emulated host is to run, if any. Each costs time, so without `--simulate` it runs
/// only what `events` need.
pub fn models(config: &RunConfig, events: &[EventSpec]) -> Option<Models> {
    let is_needed = needed_by(events, &Sources::emulated()).is_some();
    if config.simulate || config.cache.is_some() && !is_needed {
        return Some(Models::ALL);
    }
    let simulated = counters(events).filter_map(|(counter, _)| counter.simulated());
    is_needed.then(|| simulated.fold(Models::default(), |all, it| all | it.models()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_event_with_no_other_source_needs_the_simulator() {
        let needs = |text: &str| {
            let events: Vec<EventSpec> = text.split(',').map(|it| it.parse().unwrap()).collect();
            needed_by(&events, &Sources::default()).map(|(event, why)| (event.to_string(), why))
        };
        assert_eq!(needs("cycles,profile-99,r76,task-clock,page-faults"), None);
        assert_eq!(
            needs("cycles,branches:u"),
            Some(("branches:u".into(), NoSource::NoPmu))
        );
        assert!(!stands_in(Counter::Branches, NoSource::Forbidden));
    }
}
