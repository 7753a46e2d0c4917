//! pprof's gzipped protocol buffer.

mod proto;

use std::collections::BTreeMap;
use std::io::{self, Write};

use flate2::write::GzEncoder;
use prost::Message;
use rustc_hash::FxHashMap;

use crate::analysis::Cost;
use crate::analysis::askers::Askers;
use crate::analysis::measure::Measure;
use crate::format::facts::{Clock, Unit};
use crate::read::{Call, Frame, Recording, Sample};
use crate::text::{command_line, hex};

struct Builder<'a> {
    recording: &'a Recording,
    profile: proto::Profile,
    strings: FxHashMap<String, u64>,
    /// Ids count from 1. Each map is keyed by the recording's own ids.
    mappings: FxHashMap<u32, usize>,
    locations: FxHashMap<u32, u64>,
    functions: FxHashMap<(u32, Option<u32>), u64>,
    /// By event, the sample type that counts its instructions.
    instruction_types: FxHashMap<u16, usize>,
}

/// Whether a module is neither a shared library nor one such as `[kernel]`, which has no file.
fn is_program(module: &str) -> bool {
    module.starts_with('/') && !module.ends_with(".so") && !module.contains(".so.")
}

impl Builder<'_> {
    fn string(&mut self, text: &str) -> u64 {
        self.strings.get(text).copied().unwrap_or_else(|| {
            let id = self.strings.len() as u64;
            self.strings.insert(text.to_owned(), id);
            self.profile.string_table.push(text.to_owned());
            id
        })
    }

    fn value_type(&mut self, name: &str, unit: &str) -> proto::ValueType {
        proto::ValueType {
            name: self.string(name),
            unit: self.string(unit),
        }
    }

    /// Addresses are offsets in the module, so that processes merge whatever their layout.
    fn mapping(&mut self, module: u32, offset: u64, has_lines: bool) -> u64 {
        let next = self.mappings.len();
        let index = *self.mappings.entry(module).or_insert(next);
        if index == next {
            let module = &self.recording.modules[module as usize];
            let mapping = proto::Mapping {
                id: index as u64 + 1,
                memory_start: u64::MAX,
                filename: self.string(self.recording.text(module.name)),
                build_id: self.string(&hex(&module.build_id)),
                has_functions: true,
                ..Default::default()
            };
            self.profile.mapping.push(mapping);
        }
        let mapping = &mut self.profile.mapping[index];
        mapping.memory_start = mapping.memory_start.min(offset & !0xfff);
        mapping.file_offset = mapping.memory_start;
        mapping.memory_limit = mapping.memory_limit.max((offset | 0xfff).saturating_add(1));
        mapping.has_filenames |= has_lines;
        mapping.has_line_numbers |= has_lines;
        mapping.has_inline_frames |= has_lines;
        mapping.id
    }

    fn line(&mut self, call: &Call) -> proto::Line {
        let recording = self.recording;
        let file = recording.file_of(call);
        let next = self.functions.len() as u64 + 1;
        let id = *self.functions.entry((call.symbol, file)).or_insert(next);
        if id == next {
            let name = self.string(&recording.label(recording.symbol(call.symbol)));
            let filename = self.string(file.map_or("", |file| recording.text(file)));
            self.profile
                .function
                .push(proto::Function { id, name, filename });
        }
        proto::Line {
            function_id: id,
            line: call.line.map_or(0, |line| line.line.into()),
        }
    }

    fn location(&mut self, frame: &Frame) -> u64 {
        let next = self.locations.len() as u64 + 1;
        let id = *self.locations.entry(frame.location).or_insert(next);
        if id == next {
            let (location, calls) = (
                self.recording.location_of(frame),
                self.recording.calls_at(frame),
            );
            let function = self.recording.functions[location.function as usize];
            let address = self.recording.offset_of(location);
            let mapping_id = match self.recording.language_of(frame) {
                // A script is not mapped, and must not be taken for the program.
                Some(_) => 0,
                None => self.mapping(function.module, address, calls[0].line.is_some()),
            };
            let line = calls.iter().rev().map(|call| self.line(call)).collect();
            self.profile.location.push(proto::Location {
                id,
                mapping_id,
                address,
                line,
            });
        }
        id
    }

    fn sample(&mut self, like: &Sample, waker: Option<&str>, cost: Cost) -> proto::Sample {
        let recording = self.recording;
        let thread = recording.thread_of(like);
        // Numbers go as text, because pprof drops a numeric label whose value is 0.
        let labels = [
            ("process", recording.text(thread.process_name)),
            ("thread", recording.text(thread.name)),
            ("pid", &thread.task.pid.to_string()),
            ("tid", &thread.task.tid.to_string()),
            ("cpu", &like.cpu.to_string()),
            ("mode", like.mode.name()),
        ];
        let activity = [
            ("syscall", recording.system_call_of(like)),
            ("wait", recording.wait_of(like)),
            ("object", recording.object_of(like)),
            ("waker", waker),
            (
                "cgroup",
                recording.cgroup_of(thread).map(|it| recording.text(it)),
            ),
        ];
        let activity = (activity.into_iter()).filter_map(|(key, text)| Some((key, text?)));
        let mut value = vec![0; self.profile.sample_type.len()];
        (value[0], value[1 + usize::from(like.event)]) = (cost.samples, cost.weight);
        if let Some(&index) = self.instruction_types.get(&like.event)
            && like.mode.is_running()
        {
            value[index] = cost.weight;
        }
        proto::Sample {
            location_id: recording
                .frames_of(like.stack)
                .map(|frame| self.location(frame))
                .collect(),
            value,
            label: (labels.into_iter().chain(activity))
                .map(|(key, text)| proto::Label {
                    key: self.string(key),
                    text: self.string(text),
                })
                .collect(),
        }
    }

    /// pprof takes the first mapping for the program. Of several programs, that is the one with
    /// the most sampled addresses.
    fn put_program_first(&mut self) {
        let mut addresses = FxHashMap::<u64, usize>::default();
        for location in &self.profile.location {
            *addresses.entry(location.mapping_id).or_default() += 1;
        }
        let programs = self.mappings.iter().filter(|&(&module, _)| {
            is_program(
                self.recording
                    .text(self.recording.modules[module as usize].name),
            )
        });
        let indices = programs.map(|(_, &index)| index);
        if let Some(main) =
            indices.max_by_key(|&index| (addresses[&self.profile.mapping[index].id], index))
        {
            self.profile.mapping.swap(0, main);
        }
    }

    /// Each timer on the instruction clock gets a second type, which leaves out waiting. These
    /// come last, so that the other types have the same indices on either clock.
    fn add_instruction_types(&mut self) {
        let events = (0..).zip(&self.recording.header.events);
        for (id, event) in events.filter(|(_, event)| event.unit == Unit::Nanoseconds) {
            // A counter may be called `instructions`.
            let name = if self.instruction_types.is_empty() {
                "emulated_instructions".to_owned()
            } else {
                format!("{}_instructions", event.name)
            };
            let value_type = self.value_type(&name, "count");
            self.instruction_types
                .insert(id, self.profile.sample_type.len());
            self.profile.sample_type.push(value_type);
        }
    }

    /// The first timer gets the name that pprof's tools expect of time.
    fn sample_types(&mut self) {
        let header = &self.recording.header;
        let mut time_name = Some(if header.wall { "wall" } else { "cpu" });
        self.profile.sample_type = vec![self.value_type("samples", "count")];
        for event in &header.events {
            let value_type = match event.unit {
                Unit::Nanoseconds => {
                    self.value_type(time_name.take().unwrap_or(&event.name), "nanoseconds")
                }
                Unit::Count => self.value_type(&event.name, "count"),
            };
            self.profile.sample_type.push(value_type);
        }
        if self.recording.clock == Clock::Instructions {
            self.add_instruction_types();
        }
        let first = self.recording.sampled_events()[0];
        let cost = Cost::of(self.recording.samples_of(first));
        let main_type = self.profile.sample_type[match self.recording.measure(first) {
            Measure::Instructions => self.instruction_types[&first],
            _ => 1 + usize::from(first),
        }];
        self.profile.default_sample_type = main_type.name;
        self.profile.period_type = Some(main_type);
        self.profile.period = cost.weight / cost.samples.max(1);
    }
}

pub(super) fn write(recording: &Recording, out: &mut impl Write) -> io::Result<()> {
    let header = &recording.header;
    let (profile, strings, mappings, locations, functions, instruction_types) = Default::default();
    let mut builder = Builder {
        recording,
        profile,
        strings,
        mappings,
        locations,
        functions,
        instruction_types,
    };
    builder.string("");
    builder.sample_types();
    builder.profile.time_nanos = header.started_unix_ns;
    builder.profile.duration_nanos = recording.duration_ns();
    let comment = format!(
        "vmprof: {} ({})",
        command_line(&header.command),
        recording.describe_host()
    );
    let notes = recording.export_notes(&recording.sampled_events());
    builder.profile.comment = ([comment].iter().chain(&notes))
        .map(|line| builder.string(line))
        .collect();

    let (mut merged, mut askers) = (BTreeMap::new(), Askers::for_wakers(recording));
    for sample in &recording.samples {
        let activity = recording.activity_of(sample);
        let key = (
            sample.stack,
            sample.thread,
            sample.cpu,
            sample.mode as u8,
            sample.event,
            [activity.system_call, activity.wait, activity.object],
            askers.as_mut().and_then(|it| it.waker(recording, sample)),
        );
        merged.entry(key).or_insert((sample, Cost::default())).1 += sample.into();
    }
    // Messages that follow one another merge, so samples can go out one at a time.
    let mut out = GzEncoder::new(out, flate2::Compression::fast());
    for ((.., waker), (like, cost)) in merged {
        let waker = waker.map(|it| recording.describe_waker(it));
        let part = proto::Profile {
            sample: vec![builder.sample(like, waker.as_deref(), cost)],
            ..Default::default()
        };
        out.write_all(&part.encode_to_vec())?;
    }
    builder.put_program_first();
    out.write_all(&builder.profile.encode_to_vec())?;
    out.finish().map(drop)
}
