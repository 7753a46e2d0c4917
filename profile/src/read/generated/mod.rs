//! Names code by what processes wrote in perf maps and jitdumps.

mod restack;
mod spaces;

use rustc_hash::{FxHashMap, FxHashSet};

use self::restack::restack;
use self::spaces::{Moment, Spaces, Symbol};
use super::naming::Naming;
use super::recording::{Call, Code, Frame, Kind, Location, Recording, SymbolName};
use crate::format::facts::TaskEvent;
use crate::format::record::{Function, Line, TextId};
use crate::next_id;

/// A frame that was defined with no name, and the first sample that had it.
struct Site {
    frame: u32,
    pid: u32,
    at: Moment,
    symbol: Option<usize>,
}

pub(super) struct Listing {
    pub bytes: Vec<u8>,
    pub lines: Vec<(u32, Line)>,
}

#[derive(Default)]
pub(super) struct Generated {
    spaces: Spaces,
    /// By symbol.
    listings: FxHashMap<usize, Listing>,
    /// Frames with no name that no stack has yet.
    unused: FxHashSet<u32>,
    /// Those that the next sample is the first to have.
    unclaimed: Vec<u32>,
    sites: Vec<Site>,
}

/// A return address may lie just past its function.
fn address_of(frame: &Frame) -> u64 {
    frame.address.saturating_sub(frame.is_return_address.into())
}

fn is_unnamed(recording: &Recording, frame: &Frame) -> bool {
    let symbol = recording.symbol(recording.calls_at(frame)[0].symbol);
    matches!(symbol.name, SymbolName::At(_))
}

impl Generated {
    pub fn follow(&mut self, event: &TaskEvent) {
        self.spaces.follow(event);
    }

    pub fn add_symbol(&mut self, pid: u32, start: u64, size: u64, name: TextId) -> Option<()> {
        let symbol = Symbol {
            addresses: start..=start.saturating_add(size.checked_sub(1)?),
            name,
            time_ns: None,
        };
        self.spaces.add(pid, symbol);
        Some(())
    }

    pub fn date_newest_symbol(&mut self, time_ns: u64) -> Option<()> {
        self.spaces.symbols.last_mut()?.time_ns = Some(time_ns);
        Some(())
    }

    pub fn add_listing(&mut self, symbol: u64, listing: Listing) -> Option<()> {
        let symbol = usize::try_from(symbol).ok();
        let symbol = symbol.filter(|&id| id < self.spaces.symbols.len())?;
        self.listings.insert(symbol, listing);
        Some(())
    }

    pub fn note_newest_frame(&mut self, recording: &Recording) {
        if (recording.frames.last()).is_some_and(|it| !it.kernel && is_unnamed(recording, it)) {
            self.unused.insert(next_id(&recording.frames) - 1);
        }
    }

    pub fn note_stacks(&mut self, frames: &[u32]) {
        if !self.unused.is_empty() {
            (self.unclaimed).extend(frames.iter().filter(|frame| self.unused.remove(frame)));
        }
    }

    pub fn note_sample(&mut self, pid: u32, time_ns: u64) {
        let at = self.spaces.now(time_ns);
        self.sites
            .extend(self.unclaimed.drain(..).map(|frame| Site {
                frame,
                pid,
                at,
                symbol: None,
            }));
    }

    /// Names each site as its first sample saw it. More records may follow.
    pub fn name_sites(&mut self, recording: &mut Recording, naming: &mut Naming) {
        if self.spaces.symbols.is_empty() {
            return;
        }
        self.spaces.sort();
        for index in 0..self.sites.len() {
            let site = &self.sites[index];
            let frame = recording.frames[site.frame as usize];
            // A file's own names are better than a map's.
            if site.symbol.is_none() && !is_unnamed(recording, &frame) {
                continue;
            }
            let found = self.spaces.find(site.pid, address_of(&frame), site.at);
            if let Some(symbol) = found.filter(|_| found != site.symbol)
                && let Some(named) = self.location(recording, naming, &frame, symbol)
            {
                recording.locations[frame.location as usize] = named;
                self.sites[index].symbol = found;
            }
        }
    }

    /// Also follows code that was replaced, and keeps the instructions. No record may follow.
    pub fn finish(mut self, recording: &mut Recording, naming: &mut Naming) {
        self.name_sites(recording, naming);
        let named = || (self.sites.iter()).filter_map(|site| Some((site, site.symbol?)));
        let mut versions = FxHashMap::default();
        let changing: FxHashMap<_, _> = named()
            .map(|(site, _)| (site.frame, site))
            .filter(|&(frame, site)| {
                let address = address_of(&recording.frames[frame as usize]);
                self.spaces.is_reused(site.pid, address, site.at)
            })
            .collect();
        let version = |recording: &mut Recording, id: u32, time_ns: u64| {
            let (site, frame) = (changing[&id], recording.frames[id as usize]);
            let at = Moment { time_ns, ..site.at };
            let symbol = self.spaces.find(site.pid, address_of(&frame), at)?;
            if let Some(&known) = versions.get(&(id, symbol)) {
                return Some(known);
            }
            let named = self.location(recording, naming, &frame, symbol)?;
            let (location, new) = (next_id(&recording.locations), next_id(&recording.frames));
            recording.locations.push(named);
            recording.frames.push(Frame { location, ..frame });
            versions.insert((id, symbol), new);
            Some(new)
        };
        if !changing.is_empty() {
            let (mut version, frames) = (version, changing.keys().copied().collect());
            restack(recording, &frames, |recording, frame, time_ns| {
                version(recording, frame, time_ns).unwrap_or(frame)
            });
        }
        let mut used = Vec::from_iter(versions.into_keys());
        used.extend(named().map(|(site, symbol)| (site.frame, symbol)));
        used.sort_unstable();
        for (frame, id) in used {
            let location = recording.location_of(&recording.frames[frame as usize]);
            let module = recording.functions[location.function as usize].module;
            let symbol = &self.spaces.symbols[id];
            recording
                .code
                .extend(self.listings.remove(&id).map(|listing| Code {
                    module,
                    start: *symbol.addresses.start(),
                    generated_name: Some(symbol.name),
                    bytes: listing.bytes,
                    targets: Vec::new(),
                    lines: listing.lines,
                }));
        }
    }

    /// The frame's location, as a place in `symbol`.
    fn location(
        &self,
        recording: &mut Recording,
        naming: &mut Naming,
        frame: &Frame,
        symbol: usize,
    ) -> Option<Location> {
        let Symbol {
            addresses, name, ..
        } = &self.spaces.symbols[symbol];
        let (old, displacement) = (
            recording.location_of(frame),
            address_of(frame) - addresses.start(),
        );
        let function = Function {
            module: recording.functions[old.function as usize].module,
            start: recording.offset_of(old).checked_sub(displacement)?,
            name: Some(*name),
        };
        let is_generated = naming.kinds.get(&function.module) == Some(&Kind::Generated);
        let line = (self.listings.get(&symbol).filter(|_| is_generated))
            .and_then(|listing| Line::at(&listing.lines, displacement));
        let (id, call) = (next_id(&recording.functions), next_id(&recording.calls));
        recording.functions.push(function);
        let symbol = naming.symbol_of(recording, function);
        recording.calls.push(Call { symbol, line });
        Some(Location {
            function: id,
            displacement,
            calls: call..call + 1,
            is_inlined_script: false,
        })
    }
}
