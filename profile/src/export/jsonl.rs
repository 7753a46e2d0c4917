//! JSON lines: one for each sample, or one for each event on the timeline.

use std::io::{self, Write};

use serde::Serialize;
use serde_json::{Value, json};

use crate::format::facts::{MarkKind, Mode, TaskChange, TaskId};
use crate::format::language::Language;
use crate::read::{Frame, Recording, Sample};

#[derive(Serialize)]
struct SampleFields<'a> {
    time_ns: u64,
    cpu: u16,
    pid: u32,
    tid: u32,
    process: &'a str,
    thread: &'a str,
    event: &'a str,
    weight: u64,
    mode: Mode,
    irqs_off: bool,
    late_ns: u32,
    end: &'a str,
    syscall: Option<&'a str>,
    wait: Option<&'a str>,
    object: Option<&'a str>,
    address: Option<String>,
    cgroup: Option<&'a str>,
}

#[derive(Serialize)]
struct WakerFields<'a> {
    time_ns: u64,
    pid: u32,
    tid: u32,
    process: &'a str,
    thread: &'a str,
    syscall: Option<&'a str>,
    end: &'a str,
}

#[derive(Serialize)]
struct FrameFields<'a> {
    symbol: Option<&'a str>,
    module: &'a str,
    address: String,
    kernel: bool,
    inlined: bool,
    file: Option<&'a str>,
    line: Option<u32>,
    language: Option<Language>,
}

/// The objects for a frame's calls, innermost first, with commas between them.
fn frame_json(recording: &Recording, address: u64, frame: &Frame) -> serde_json::Result<String> {
    let objects = recording
        .calls_at(frame)
        .iter()
        .enumerate()
        .rev()
        .map(|(depth, call)| {
            let symbol = recording.symbol(call.symbol);
            serde_json::to_string(&FrameFields {
                symbol: recording.known_name(symbol),
                module: recording.text(symbol.module),
                address: format!("{address:#x}"),
                kernel: frame.kernel,
                inlined: depth > 0 || recording.location_of(frame).is_inlined_script,
                file: recording.file_of(call).map(|file| recording.text(file)),
                line: call.line.map(|line| line.line),
                language: symbol.language(),
            })
        });
    Ok(objects.collect::<Result<Vec<_>, _>>()?.join(","))
}

/// Leaves the object open. Frames are streamed into it, since a stack can be very deep.
fn write_with_frames(
    recording: &Recording,
    fields: &impl Serialize,
    stack: u32,
    out: &mut impl Write,
) -> io::Result<()> {
    let mut object = serde_json::to_string(fields)?;
    object.pop();
    write!(out, "{object},\"frames\":[")?;
    for (index, (address, frame)) in recording.addressed_frames_of(stack).enumerate() {
        let comma = if index > 0 { "," } else { "" };
        write!(out, "{comma}{}", frame_json(recording, address, frame)?)?;
    }
    write!(out, "]")
}

fn write_waker(recording: &Recording, waker: &Sample, out: &mut impl Write) -> io::Result<()> {
    let thread = recording.thread_of(waker);
    let fields = WakerFields {
        time_ns: waker.time_ns,
        pid: thread.task.pid,
        tid: thread.task.tid,
        process: recording.text(thread.process_name),
        thread: recording.text(thread.name),
        syscall: recording.system_call_of(waker),
        end: recording.text(waker.end),
    };
    write_with_frames(recording, &fields, waker.stack, out)?;
    write!(out, "}}")
}

pub(super) fn write_samples(recording: &Recording, out: &mut impl Write) -> io::Result<()> {
    for sample in &recording.samples {
        let thread = recording.thread_of(sample);
        let fields = SampleFields {
            time_ns: sample.time_ns,
            cpu: sample.cpu,
            pid: thread.task.pid,
            tid: thread.task.tid,
            process: recording.text(thread.process_name),
            thread: recording.text(thread.name),
            event: &recording.event(sample.event).name,
            weight: sample.weight,
            mode: sample.mode,
            irqs_off: sample.irqs_off,
            late_ns: sample.late_ns,
            end: recording.text(sample.end),
            syscall: recording.system_call_of(sample),
            wait: recording.wait_of(sample),
            object: recording.object_of(sample),
            address: (recording.activity_of(sample).address).map(|it| format!("{it:#x}")),
            cgroup: recording.cgroup_of(thread).map(|it| recording.text(it)),
        };
        write_with_frames(recording, &fields, sample.stack, out)?;
        write!(out, ",\"waker\":")?;
        match recording.waker_of(sample) {
            Some(waker) => write_waker(recording, waker, out)?,
            None => write!(out, "null")?,
        }
        writeln!(out, "}}")?;
    }
    Ok(())
}

fn task_fields(change: &TaskChange) -> (&'static str, Value) {
    let text = |bytes: &Vec<u8>| String::from_utf8_lossy(bytes).into_owned();
    let texts = |argv: &[Vec<u8>]| argv.iter().map(text).collect::<Vec<_>>();
    match change {
        TaskChange::Existing {
            parent_pid,
            name,
            argv,
        } => (
            "existing",
            json!({"parent_pid": parent_pid, "name": text(name), "argv": texts(argv)}),
        ),
        TaskChange::Fork { parent, name } => (
            "fork",
            json!({"parent_pid": parent.pid, "parent_tid": parent.tid, "name": text(name)}),
        ),
        TaskChange::Exec { name, argv } => {
            ("exec", json!({"name": text(name), "argv": texts(argv)}))
        }
        TaskChange::Rename { name } => ("rename", json!({"name": text(name)})),
        TaskChange::Exit { status } => ("exit", json!({"status": status})),
        TaskChange::Lost { count } => ("lost", json!({"count": count})),
    }
}

fn mark_fields(kind: &MarkKind) -> (&'static str, Value) {
    match kind {
        MarkKind::Note { text } => ("note", json!({"text": text})),
        MarkKind::Begin { name } => ("begin", json!({"name": name})),
        MarkKind::End { name, count } => ("end", json!({"name": name, "count": count})),
        MarkKind::Pause => ("pause", json!({})),
        MarkKind::Resume => ("resume", json!({})),
    }
}

pub(super) fn write_timeline(recording: &Recording, out: &mut impl Write) -> io::Result<()> {
    #[derive(Serialize)]
    struct Line {
        time_ns: u64,
        kind: &'static str,
        #[serde(flatten)]
        task: TaskId,
        #[serde(flatten)]
        fields: Value,
    }
    let line = |time_ns, task, (kind, fields)| Line {
        time_ns,
        kind,
        task,
        fields,
    };
    let mut tasks = recording
        .tasks
        .iter()
        .map(|event| line(event.time_ns, event.task, task_fields(&event.change)));
    let mut marks = recording
        .marks
        .iter()
        .map(|mark| line(mark.time_ns, mark.task, mark_fields(&mark.kind)));
    let mut switches = recording.switches.iter().map(|switch| {
        let (cpu, to, preempted) = (switch.cpu, switch.to, switch.preempted);
        let fields =
            json!({"cpu": cpu, "next_pid": to.pid, "next_tid": to.tid, "preempted": preempted});
        line(switch.time_ns, switch.from, ("switch", fields))
    });
    let streams: [&mut dyn Iterator<Item = Line>; 3] = [&mut tasks, &mut marks, &mut switches];
    let mut streams = streams.map(Iterator::peekable);
    loop {
        let waiting = streams
            .iter_mut()
            .filter_map(|stream| Some((stream.peek()?.time_ns, stream)));
        let Some((_, earliest)) = waiting.min_by_key(|(time_ns, _)| *time_ns) else {
            return Ok(());
        };
        serde_json::to_writer(&mut *out, &earliest.next())?;
        writeln!(out)?;
    }
}
