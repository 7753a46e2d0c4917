//! Closes a whole recording at each interval, and goes on in a new one.

use std::collections::{BTreeMap, VecDeque};
use std::ffi::OsString;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use profile::{DebugRoots, Outcome};
use runtimes::{Site, SiteKey};
use sampler::{Samples, SeenProcess};

use super::writer::{RunFacts, Writer};
use crate::collect::code::Module;
use crate::collect::{Event, Listener};
use crate::units::nanos;

/// Past this, a kernel function's instructions are not kept for later recordings.
const MAX_KERNEL_CODE_BYTES: usize = 32 << 20;

/// What is told once, and what each recording needs all the same.
#[derive(Default)]
struct Kept {
    modules: Vec<Module>,
    sites: Vec<(SiteKey, Arc<Site>)>,
    /// By module and offset, each with the number of the last recording that has it.
    kernel_code: BTreeMap<(u32, u64), (Vec<u8>, Option<u64>)>,
    kernel_code_bytes: usize,
    /// Those that will not yet be told again at their next sample, the oldest first.
    processes: VecDeque<SeenProcess>,
}

struct Current {
    writer: Writer<File>,
    number: u64,
    start_ns: u64,
    /// It has the second name only once it is whole.
    paths: [PathBuf; 2],
}

pub struct Rotation<F> {
    base: PathBuf,
    interval_ns: u64,
    facts: RunFacts,
    debug_roots: DebugRoots,
    /// Hears of each whole recording before it gets its name, which is the second argument.
    closing: F,
    /// When the first began, in the run's time and in real time.
    origin: (u64, SystemTime),
    now_ns: u64,
    kept: Kept,
    current: Option<Current>,
}

impl<F: FnMut(&Path, &Path, Vec<String>)> Rotation<F> {
    pub fn new(
        base: PathBuf,
        interval: Duration,
        facts: RunFacts,
        debug_roots: DebugRoots,
        closing: F,
    ) -> Self {
        Self {
            base,
            interval_ns: nanos(interval),
            facts,
            debug_roots,
            closing,
            origin: (0, SystemTime::now()),
            now_ns: 0,
            kept: Kept::default(),
            current: None,
        }
    }

    fn open(&mut self, start_ns: u64) -> Result<()> {
        let since_origin = |ns| self.origin.1 + Duration::from_nanos(ns);
        let number = (start_ns - self.origin.0) / self.interval_ns;
        let stamp = humantime::format_rfc3339_seconds(since_origin(number * self.interval_ns));
        let mut name = self.base.file_name().unwrap_or_default().to_owned();
        name.push(format!(".{}", stamp.to_string().replace(['-', ':'], "")));
        let hidden = OsString::from_iter([".".as_ref(), &*name]);
        let paths = [hidden, name].map(|it| self.base.with_file_name(it));
        let shown = paths[0].display().to_string();
        let file = File::create_new(&paths[0]).with_context(|| format!("cannot write {shown}"))?;

        let started = since_origin(start_ns - self.origin.0).duration_since(SystemTime::UNIX_EPOCH);
        self.facts.header.started_unix_ns = nanos(started.unwrap_or_default());
        let mut writer = Writer::new(file, shown, &self.facts, self.debug_roots.clone())?;
        let kept = &self.kept;
        (kept.modules.iter().cloned().map(Event::Module))
            .chain([
                Event::Sites(kept.sites.clone()),
                Event::Started(start_ns),
                Event::Processes(kept.processes.clone().into()),
            ])
            .try_for_each(|event| writer.hear(event))?;
        self.current = Some(Current {
            writer,
            number,
            start_ns,
            paths,
        });
        Ok(())
    }

    /// Ends the present recording, if there is one.
    pub fn close(&mut self, outcome: Outcome) -> Result<()> {
        let Some(Current {
            writer,
            start_ns,
            paths: [hidden, whole],
            ..
        }) = self.current.take()
        else {
            return Ok(());
        };
        let warnings = writer.warnings().collect();
        writer.finish(Outcome {
            duration_ns: self.now_ns.saturating_sub(start_ns),
            ..outcome
        })?;
        (self.closing)(&hidden, &whole, warnings);
        fs::rename(hidden, &whole).with_context(|| format!("cannot write {}", whole.display()))
    }

    /// Gives the present recording the kernel's functions in which `samples` were taken.
    fn add_kernel_code(&mut self, samples: Samples) -> Result<()> {
        let Some(Current { writer, number, .. }) = &mut self.current else {
            return Ok(());
        };
        for leaf in samples
            .filter_map(|(_, frames)| frames.first())
            .filter(|it| it.is_kernel())
        {
            let mut before =
                (self.kept.kernel_code).range_mut((leaf.module, 0)..=(leaf.module, leaf.offset));
            if let Some((&(module, offset), (bytes, last_in))) = before.next_back()
                && last_in.replace(*number) != Some(*number)
            {
                let bytes = bytes.clone();
                writer.hear(Event::KernelCode {
                    module,
                    offset,
                    bytes,
                })?;
            }
        }
        Ok(())
    }
}

impl<F: FnMut(&Path, &Path, Vec<String>)> Listener for Rotation<F> {
    fn hear(&mut self, event: Event) -> Result<()> {
        // Not before there is more to write, so that a run ends with no empty recording.
        if let Some(Current { number, .. }) = self.current
            && self.now_ns.saturating_sub(self.origin.0) / self.interval_ns > number
            && !matches!(&event, Event::Progress(it) if it.tally == Default::default())
        {
            self.close(Outcome::default())?;
            self.open(self.now_ns)?;
        }
        let kept = &mut self.kept;
        match &event {
            &Event::Started(start_ns) => {
                self.origin = (start_ns, SystemTime::now() + self.facts.delay);
                return self.open(start_ns);
            }
            Event::KernelCode {
                module,
                offset,
                bytes,
            } => {
                if kept.kernel_code_bytes < MAX_KERNEL_CODE_BYTES {
                    let earlier = kept
                        .kernel_code
                        .insert((*module, *offset), (bytes.clone(), None));
                    kept.kernel_code_bytes += if earlier.is_none() { bytes.len() } else { 0 };
                    return Ok(());
                }
            }
            Event::Module(module) => kept.modules.push(module.clone()),
            Event::Sites(sites) => kept.sites.extend(sites.iter().cloned()),
            Event::Processes(seen) => kept.processes.extend(seen.iter().cloned()),
            Event::Samples(bytes) => self.add_kernel_code(Samples(bytes))?,
            Event::Progress(progress) => {
                self.now_ns = progress.time_ns;
                (kept.processes)
                    .retain(|it| it.time_ns + 2 * SeenProcess::INTERVAL_NS > progress.time_ns);
            }
            Event::Work(_) | Event::Agent(_) => {}
        }
        (self.current.as_mut()).map_or(Ok(()), |it| it.writer.hear(event))
    }
}
