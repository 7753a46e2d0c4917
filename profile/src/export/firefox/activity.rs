//! Markers for the stretches that a thread spends in one wait or one system call.

use fxprof_processed_profile::{
    CategoryHandle, MarkerFieldFlags, MarkerFieldFormat, MarkerLocations, MarkerTiming, Profile,
    StaticSchemaMarker, StaticSchemaMarkerField, StringHandle, ThreadHandle, Timestamp,
};
use indexmap::IndexMap;

use crate::analysis::askers::Askers;
use crate::format::facts::Unit;
use crate::read::{Recording, Sample};

const fn field(key: &'static str, label: &'static str) -> StaticSchemaMarkerField {
    StaticSchemaMarkerField {
        key,
        label,
        format: MarkerFieldFormat::String,
        flags: MarkerFieldFlags::SEARCHABLE,
    }
}

struct Marker {
    name: StringHandle,
    fields: [StringHandle; 3],
}

impl StaticSchemaMarker for Marker {
    const UNIQUE_MARKER_TYPE_NAME: &'static str = "vmprof-activity";
    const LOCATIONS: MarkerLocations =
        MarkerLocations::MARKER_CHART.union(MarkerLocations::MARKER_TABLE);
    const CHART_LABEL: Option<&'static str> = Some("{marker.data.syscall} {marker.data.object}");
    const TABLE_LABEL: Option<&'static str> =
        Some("{marker.data.syscall} {marker.data.object} {marker.data.waker}");
    const FIELDS: &'static [StaticSchemaMarkerField] = &[
        field("syscall", "System call"),
        field("object", "Object"),
        field("waker", "Woken by"),
    ];

    fn name(&self, _: &mut Profile) -> StringHandle {
        self.name
    }

    fn category(&self, _: &mut Profile) -> CategoryHandle {
        CategoryHandle::OTHER
    }

    fn string_field_value(&self, field: u32) -> StringHandle {
        self.fields[field as usize]
    }

    fn number_field_value(&self, _: u32) -> f64 {
        unreachable!("the marker has no numeric field")
    }
}

/// Samples of one thread that follow one another, and say the same.
struct Stretch<'a> {
    first: &'a Sample,
    end_ns: u64,
}

#[derive(Default)]
pub(super) struct Stretches<'a>(IndexMap<ThreadHandle, Vec<Stretch<'a>>>);

impl<'a> Stretches<'a> {
    pub fn add(&mut self, recording: &Recording, thread: ThreadHandle, sample: &'a Sample) {
        if sample.activity == 0 {
            return;
        }
        let (stretches, end_ns) = (self.0.entry(thread).or_default(), sample.time_ns);
        let goes_on = |last: &&mut Stretch<'_>| {
            (last.first.activity, last.first.sleep) == (sample.activity, sample.sleep)
                && recording.event(sample.event).unit == Unit::Nanoseconds
                && end_ns - last.end_ns <= 2 * sample.weight
        };
        match stretches.last_mut().filter(goes_on) {
            Some(last) => last.end_ns = end_ns,
            None => stretches.push(Stretch {
                first: sample,
                end_ns,
            }),
        }
    }

    pub fn write(self, recording: &Recording, profile: &mut Profile) {
        let (mut askers, at) = (
            Askers::for_wakers(recording),
            Timestamp::from_nanos_since_reference,
        );
        for (thread, stretches) in self.0 {
            for Stretch { first, end_ns } in stretches {
                let event = recording.event(first.event);
                let (name, timing) = match (event.unit, recording.wait_of(first)) {
                    (Unit::Count, _) => (event.name.clone(), MarkerTiming::Instant(at(end_ns))),
                    (Unit::Nanoseconds, wait) => (
                        wait.map_or("system call".into(), |it| format!("wait: {it}")),
                        MarkerTiming::Interval(
                            at(first.time_ns.saturating_sub(first.weight)),
                            at(end_ns),
                        ),
                    ),
                };
                let waker = (askers.as_mut().and_then(|it| it.waker(recording, first)))
                    .map(|it| recording.describe_waker(it));
                let fields = [
                    recording.system_call_of(first),
                    recording.object_of(first),
                    waker.as_deref(),
                ];
                let marker = Marker {
                    name: profile.intern_string(&name),
                    fields: fields.map(|it| profile.intern_string(it.unwrap_or_default())),
                };
                profile.add_marker(thread, timing, marker);
            }
        }
    }
}
