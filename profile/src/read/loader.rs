//! Builds a [`Recording`] from records, trusting none of them.

use std::io::Read;

use rustc_hash::FxHashMap;

use super::generated::{Generated, Listing};
use super::naming::Naming;
use super::{
    Activity, Call, Code, Damage, Frame, Kind, Location, Mark, Recording, Runtime, Sample, Stack,
    Symbol, SymbolName,
};
use crate::format::chunk::{ChunkReader, Fault, OpenError};
use crate::format::counts::Scope;
use crate::format::facts::{Clock, Header};
use crate::format::language::Language;
use crate::format::record::{self, Envelope, Function, Line, Record, Segment, TextId, Thread};
use crate::format::simulation::Simulation;
use crate::format::{MAX_DEPTH, MAX_INLINE_DEPTH, MAX_SEGMENTS};
use crate::{id_of, next_id};

const MAX_EVENTS: usize = 256;

pub(crate) struct Loader {
    pub recording: Recording,
    /// By module.
    pub segments: FxHashMap<u32, Vec<Segment>>,
    naming: Naming,
    generated: Generated,
    jit_mapping: Option<u64>,
    /// From ids in the file to ids in the recording.
    texts: Vec<TextId>,
    functions: Vec<u32>,
    threads: Vec<u32>,
    text_ids: FxHashMap<Box<str>, TextId>,
    thread_ids: FxHashMap<Thread, u32>,
    depths: Vec<u32>,
    start_ns: Option<u64>,
    time_ns: u64,
    /// Kept below 2^63, so that no view's sum can overflow.
    total_weight: i64,
}

fn get<T: Copy>(table: &[T], id: u32) -> Option<T> {
    table.get(id as usize).copied()
}

fn defined<T>(table: &[T], id: u32) -> Option<u32> {
    table.get(id as usize).map(|_| id)
}

/// The first chunk holds the header alone.
fn read_header(
    chunks: &mut ChunkReader<impl Read>,
) -> Result<(Header, Clock, Option<Simulation>), Fault> {
    let mut records = chunks.next()?.ok_or(Fault::Cut)?;
    match Envelope::take(&mut records)?.decode()? {
        Record::Header(header)
            if records.is_empty()
                && (1..=MAX_EVENTS).contains(&header.base.events.len())
                && header.extra.simulation.iter().all(Simulation::is_plain) =>
        {
            let implied = header.base.host.implied_clock();
            Ok((
                header.base,
                header.extra.clock.unwrap_or(implied),
                header.extra.simulation,
            ))
        }
        _ => Err(Fault::Record),
    }
}

impl Loader {
    pub fn start(chunks: &mut ChunkReader<impl Read>) -> Result<Self, OpenError> {
        let (header, clock, simulation) = read_header(chunks).map_err(OpenError::Header)?;
        let no_stack = Symbol {
            module: 0,
            name: SymbolName::Known(1),
            kind: Kind::Compiled,
            kernel: false,
            only_inlined: false,
        };
        let recording = Recording {
            format_version: chunks.version,
            header,
            clock,
            simulation,
            symbols: vec![no_stack],
            calls: vec![Call::default()],
            stacks: vec![Stack::default()],
            activities: [Activity::default()].into_iter().collect(),
            ..Recording::default()
        };
        let mut loader = Self {
            recording,
            segments: FxHashMap::default(),
            naming: Naming::default(),
            generated: Generated::default(),
            jit_mapping: None,
            texts: Vec::new(),
            functions: Vec::new(),
            threads: Vec::new(),
            text_ids: FxHashMap::default(),
            thread_ids: FxHashMap::default(),
            depths: vec![0],
            start_ns: None,
            time_ns: 0,
            total_weight: 0,
        };
        loader.intern(b"[unknown]");
        loader.intern(b"[no stack]");
        Ok(loader)
    }

    /// Loads one more chunk. False at the end and at damage.
    pub fn advance(&mut self, chunks: &mut ChunkReader<impl Read>) -> bool {
        let position = chunks.position;
        self.load_chunk(chunks).unwrap_or_else(|fault| {
            self.recording.damage = Some(Damage { position, fault });
            false
        })
    }

    fn load_chunk(&mut self, chunks: &mut ChunkReader<impl Read>) -> Result<bool, Fault> {
        let Some(mut records) = chunks.next()? else {
            return Ok(false);
        };
        while !records.is_empty() {
            self.load(Envelope::take(&mut records)?.decode()?)
                .ok_or(Fault::Record)?;
        }
        Ok(true)
    }

    /// `None` if the record is impossible, as when it uses an id that is not defined.
    pub fn load(&mut self, record: Record<'_>) -> Option<()> {
        let recording = &mut self.recording;
        match record {
            Record::Sample(sample) => {
                self.time_ns = self.time_ns.wrapping_add_signed(sample.time_step);
                self.total_weight = self.total_weight.checked_add_unsigned(sample.weight)?;
                let sample = self.sample(sample, self.time_ns)?;
                self.recording.samples.push(sample);
            }
            Record::Waker(waker) => {
                let waker = self.sample(waker, waker.time_step.cast_unsigned())?;
                self.recording.wakers.push(waker);
            }
            Record::Seat(seat) => {
                self.total_weight = self.total_weight.checked_add_unsigned(seat.weight)?;
                let seat = self.sample(seat, seat.time_step.cast_unsigned())?;
                self.recording.seats.push(seat);
            }
            Record::Stacks(stacks) => self.stacks(&stacks)?,
            Record::Frame(frame) => self.frame(frame)?,
            Record::Text(text) => {
                let id = self.intern(text);
                self.texts.push(id);
            }
            Record::Module(module) => {
                let name = get(&self.texts, module.name)?;
                recording.modules.push(record::Module { name, ..module });
            }
            Record::Function(mut function) => {
                defined(&recording.modules, function.module)?;
                if let Some(name) = &mut function.name {
                    *name = get(&self.texts, *name)?;
                }
                self.functions.push(next_id(&recording.functions));
                recording.functions.push(function);
            }
            Record::Segments(segments) => {
                let module = next_id(&recording.modules).checked_sub(1)?;
                (segments.len() <= MAX_SEGMENTS).then_some(())?;
                self.segments.insert(module, segments);
            }
            Record::Location(location) => {
                let location =
                    self.location(get(&self.functions, location.function)?, &location)?;
                self.recording.locations.push(location);
            }
            Record::LateLocation(late) => self.late_location(&late)?,
            Record::JitMapping(start) => self.jit_mapping = Some(start),
            Record::JitLocation(location) => self.jit_location(&location)?,
            Record::JitSymbol(symbol) => {
                let name = self.intern(symbol.name);
                (self.generated).add_symbol(symbol.pid, symbol.start, symbol.size, name)?;
            }
            Record::JitTime(time_ns) => self.generated.date_newest_symbol(time_ns)?,
            Record::JitCode(code) => {
                let (bytes, lines) = (code.bytes.to_vec(), self.lines(&code.lines)?);
                (self.generated).add_listing(code.symbol, Listing { bytes, lines })?;
            }
            Record::Thread(thread) => self.thread(thread)?,
            Record::Code(code) => self.code(&code)?,
            Record::Task(event) => {
                self.generated.follow(&event);
                recording.tasks.push(event);
            }
            Record::Switch(switch) => recording.switches.push(switch),
            Record::Mark(mark) => recording.marks.push(Mark {
                time_ns: mark.time_ns,
                task: mark.task,
                kind: mark.kind,
                scope: Scope::Guest,
                counts: Vec::new(),
            }),
            Record::MarkCounts(more) => {
                let mark = recording.marks.last_mut()?;
                let (events, counts) = (recording.header.events.len(), &more.counts);
                let is_in_order = counts.is_sorted_by(|a, b| a.event < b.event);
                (is_in_order && counts.iter().all(|it| usize::from(it.event) < events))
                    .then_some(())?;
                (mark.scope, mark.counts) = (more.scope, more.counts);
            }
            Record::Seed(seed) => recording.seed = Some(seed),
            Record::Start(time_ns) => self.start_ns = self.start_ns.or(Some(time_ns)),
            Record::Accounting(totals) => {
                recording.accounting = totals.base;
                recording.host_ticks = totals.extra.host_ticks;
            }
            Record::Outcome(outcome) => recording.outcome = Some(outcome),
            Record::Header(_) => return None,
            // A later vmprof's language passes for native code.
            Record::ScriptModule(language) => {
                self.newest_module_is(
                    Language::named(language).map_or(Kind::Compiled, Kind::Script),
                )?;
            }
            Record::StubModule(()) => self.newest_module_is(Kind::Stub)?,
            Record::InlinedScript(()) => recording.locations.last_mut()?.is_inlined_script = true,
            Record::Runtime(runtime) => self.runtime(&runtime)?,
            Record::RuntimeNote(text) => {
                let text = self.intern(text.as_bytes());
                self.recording.runtime_notes.insert(text);
            }
            Record::Cgroup(it) => {
                let path = self.intern(it.path.as_bytes());
                (self.recording.cgroups).insert((it.pid, it.process_start_ns), path);
            }
            Record::Unknown => {}
        }
        Some(())
    }

    fn intern(&mut self, text: &[u8]) -> TextId {
        let text = String::from_utf8_lossy(text);
        self.text_ids.get(&*text).copied().unwrap_or_else(|| {
            let id = next_id(&self.recording.texts);
            self.recording.texts.push(text.as_ref().into());
            self.text_ids.insert(text.into(), id);
            id
        })
    }

    fn newest_module_is(&mut self, kind: Kind) -> Option<()> {
        let module = next_id(&self.recording.modules).checked_sub(1)?;
        self.naming.kinds.insert(module, kind);
        Some(())
    }

    fn runtime(&mut self, runtime: &record::Runtime<'_>) -> Option<()> {
        let module = self.recording.modules.get(runtime.module as usize)?.name;
        let name = self.intern(runtime.name.as_bytes());
        let known = Language::named(runtime.language).map(|language| Runtime {
            name,
            language,
            module,
        });
        self.recording.runtimes.extend(known);
        Some(())
    }

    fn line(&self, line: Line) -> Option<Line> {
        Some(Line {
            file: get(&self.texts, line.file)?,
            ..line
        })
    }

    fn lines(&self, lines: &[(u32, Line)]) -> Option<Vec<(u32, Line)>> {
        (lines.iter().map(|&(at, line)| Some((at, self.line(line)?)))).collect()
    }

    fn call(&mut self, symbol: u32, line: Option<Line>) -> Option<()> {
        let line = match line {
            Some(line) => Some(self.line(line)?),
            None => None,
        };
        self.recording.calls.push(Call { symbol, line });
        Some(())
    }

    fn location(&mut self, function: u32, location: &record::Location) -> Option<Location> {
        let first = next_id(&self.recording.calls);
        let outer = self.recording.functions[function as usize];
        let symbol = self.naming.symbol_of(&mut self.recording, outer);
        self.call(symbol, location.line)?;
        for &(name, line) in location.inlined.iter().take(MAX_INLINE_DEPTH) {
            let name = SymbolName::Known(get(&self.texts, name)?);
            let symbol = self.naming.symbol(&mut self.recording, outer.module, name);
            self.call(symbol, line)?;
        }
        Some(Location {
            function,
            displacement: location.displacement,
            calls: first..next_id(&self.recording.calls),
            is_inlined_script: false,
        })
    }

    fn late_location(&mut self, late: &record::LateLocation) -> Option<()> {
        let new = self.location(
            get(&self.functions, late.location.function)?,
            &late.location,
        )?;
        let recording = &mut self.recording;
        let old = recording.locations.get_mut(late.id as usize)?;
        let kernel =
            recording.symbols[recording.calls[old.calls.start as usize].symbol as usize].kernel;
        for call in new.calls.clone() {
            recording.symbols[recording.calls[call as usize].symbol as usize].kernel |= kernel;
        }
        *old = new;
        Some(())
    }

    /// Until it has a name, it counts as a place in one function that fills its mapping.
    fn jit_location(&mut self, location: &record::JitLocation) -> Option<()> {
        let (module, address) = (
            defined(&self.recording.modules, location.module)?,
            location.address,
        );
        self.naming.kinds.insert(module, Kind::Generated);
        let start = self.jit_mapping.take().unwrap_or(address).min(address);
        let function = next_id(&self.recording.functions);
        self.recording.functions.push(Function {
            module,
            start,
            name: None,
        });
        let bare = record::Location {
            function,
            displacement: address - start,
            line: None,
            inlined: Vec::new(),
        };
        let location = self.location(function, &bare)?;
        self.recording.locations.push(location);
        Some(())
    }

    fn frame(&mut self, frame: record::Frame) -> Option<()> {
        let recording = &mut self.recording;
        let record::Frame {
            kernel,
            is_return_address,
            ..
        } = frame;
        let location = frame.location.within(&recording.locations)?;
        let place = &recording.locations[location as usize];
        let address = recording.offset_of(place).wrapping_add_signed(frame.bias);
        for call in place.calls.clone().filter(|_| kernel) {
            let symbol = recording.calls[call as usize].symbol;
            recording.symbols[symbol as usize].kernel = true;
        }
        recording.frames.push(Frame {
            location,
            address,
            kernel,
            is_return_address,
        });
        self.generated.note_newest_frame(recording);
        Some(())
    }

    fn stacks(&mut self, stacks: &record::Stacks) -> Option<()> {
        let mut parent = stacks.parent;
        let mut depth = get(&self.depths, parent)?;
        if depth as usize + stacks.frames.len() > MAX_DEPTH {
            return None;
        }
        for &frame in &stacks.frames {
            let stack = Stack {
                parent,
                frame: defined(&self.recording.frames, frame)?,
            };
            parent = next_id(&self.recording.stacks);
            depth += 1;
            self.recording.stacks.push(stack);
            self.depths.push(depth);
        }
        self.generated.note_stacks(&stacks.frames);
        Some(())
    }

    fn thread(&mut self, thread: Thread) -> Option<()> {
        let thread = Thread {
            process_name: get(&self.texts, thread.process_name)?,
            name: get(&self.texts, thread.name)?,
            ..thread
        };
        let threads = &mut self.recording.threads;
        self.threads
            .push(*self.thread_ids.entry(thread).or_insert_with(|| {
                threads.push(thread);
                next_id(threads) - 1
            }));
        Some(())
    }

    fn activity(&mut self, stored: record::Activity) -> Option<u32> {
        if stored == record::Activity::default() {
            return Some(0);
        }
        let text = |id: Option<TextId>| id.map_or(Some(None), |id| get(&self.texts, id).map(Some));
        let activity = Activity {
            system_call: text(stored.system_call)?,
            wait: text(stored.wait)?,
            object: text(stored.object)?,
            address: stored.address,
        };
        Some(id_of(self.recording.activities.insert_full(activity).0))
    }

    fn sample(&mut self, sample: record::Sample, time_ns: u64) -> Option<Sample> {
        defined(&self.recording.header.events, sample.event.into())?;
        let sample = Sample {
            time_ns,
            activity: self.activity(sample.activity)?,
            sleep: sample.activity.sleep,
            weight: sample.weight,
            stack: sample.stack.within(&self.recording.stacks)?,
            thread: get(&self.threads, sample.thread)?,
            late_ns: sample.late_ns,
            end: get(&self.texts, sample.end)?,
            cpu: sample.cpu,
            event: sample.event,
            mode: sample.mode,
            irqs_off: sample.irqs_off,
        };
        let pid = self.recording.thread_of(&sample).task.pid;
        self.generated.note_sample(pid, sample.time_ns);
        Some(sample)
    }

    fn code(&mut self, code: &record::Code<'_>) -> Option<()> {
        let targets = code
            .targets
            .iter()
            .map(|&(at, name)| Some((at, get(&self.texts, name)?)));
        let code = Code {
            module: defined(&self.recording.modules, code.module)?,
            start: code.start,
            generated_name: None,
            bytes: code.bytes.to_vec(),
            targets: targets.collect::<Option<_>>()?,
            lines: self.lines(&code.lines)?,
        };
        self.recording.code.push(code);
        Some(())
    }

    /// The ids that the file's next text and next function take.
    pub fn next_ids(&self) -> (TextId, u32) {
        (next_id(&self.texts), next_id(&self.functions))
    }

    /// Applies the names of generated code that have come so far.
    pub fn name_generated_code(&mut self) {
        self.generated
            .name_sites(&mut self.recording, &mut self.naming);
    }

    pub fn finish(mut self) -> Recording {
        let mut recording = self.recording;
        self.generated.finish(&mut recording, &mut self.naming);
        recording.settle(self.start_ns);
        recording
    }
}

impl Recording {
    /// Reads up to the end or to the first [`damage`](Self::damage). It fails only if there is
    /// no readable header.
    pub fn read(input: impl Read) -> Result<Self, OpenError> {
        let mut chunks = ChunkReader::new(input)?;
        let mut loader = Loader::start(&mut chunks)?;
        while loader.advance(&mut chunks) {}
        Ok(loader.finish())
    }
}
