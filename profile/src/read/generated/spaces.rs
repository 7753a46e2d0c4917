//! Which generated function was at an address of a process, when names come late, are replaced and
//! are inherited.

use std::ops::RangeInclusive;

use rustc_hash::FxHashMap;

use crate::format::facts::{TaskChange, TaskEvent};
use crate::format::record::TextId;

/// How many symbols that start before an address are tried for it.
const MAX_OVERLAPS: usize = 1024;
const MAX_ANCESTORS: usize = 8;

/// A jitdump says when code appeared. Of a perf map's line, only its place in the recording is known.
#[derive(Clone, Copy, Default)]
pub(super) struct Moment {
    pub time_ns: u64,
    /// How many symbols had been recorded.
    pub symbols: usize,
}

pub(super) struct Symbol {
    pub addresses: RangeInclusive<u64>,
    pub name: TextId,
    pub time_ns: Option<u64>,
}

/// A process from one fork or exec to the next.
#[derive(Default)]
struct Space {
    born: Moment,
    parent: Option<usize>,
    /// Each symbol, and the highest address that it or one before it covers.
    symbols: Vec<(usize, u64)>,
    is_sorted: bool,
}

#[derive(Default)]
pub(super) struct Spaces {
    pub symbols: Vec<Symbol>,
    all: Vec<Space>,
    /// The oldest first.
    of_pid: FxHashMap<u32, Vec<usize>>,
}

impl Spaces {
    pub fn now(&self, time_ns: u64) -> Moment {
        let symbols = self.symbols.len();
        Moment { time_ns, symbols }
    }

    fn begin(&mut self, pid: u32, space: Space) -> usize {
        self.of_pid.entry(pid).or_default().push(self.all.len());
        self.all.push(space);
        self.all.len() - 1
    }

    fn newest(&mut self, pid: u32) -> usize {
        let known = self
            .of_pid
            .get(&pid)
            .and_then(|spaces| spaces.last().copied());
        known.unwrap_or_else(|| self.begin(pid, Space::default()))
    }

    pub fn follow(&mut self, event: &TaskEvent) {
        if event.replaces_address_space() {
            let parent = match event.change {
                TaskChange::Fork { parent, .. } => Some(self.newest(parent.pid)),
                _ => None,
            };
            let space = Space {
                born: self.now(event.time_ns),
                parent,
                ..Space::default()
            };
            self.begin(event.task.pid, space);
        }
    }

    pub fn add(&mut self, pid: u32, symbol: Symbol) {
        let space = self.newest(pid);
        self.all[space].symbols.push((self.symbols.len(), 0));
        self.all[space].is_sorted = false;
        self.symbols.push(symbol);
    }

    /// Call it after `add` and before `find`.
    pub fn sort(&mut self) {
        for space in self.all.iter_mut().filter(|space| !space.is_sorted) {
            (space.symbols).sort_by_key(|&(id, _)| *self.symbols[id].addresses.start());
            let mut highest = 0;
            for (id, reach) in &mut space.symbols {
                highest = highest.max(*self.symbols[*id].addresses.end());
                *reach = highest;
            }
            space.is_sorted = true;
        }
    }

    /// The process's space at that time, then those that it was forked from, each with the last moment
    /// at which its code was the process's.
    fn lineage(&self, pid: u32, at: Moment) -> impl Iterator<Item = (&Space, Moment)> {
        let own = self.of_pid.get(&pid).map(|spaces| {
            let born = spaces.partition_point(|&it| self.all[it].born.time_ns <= at.time_ns);
            (&self.all[spaces[born.saturating_sub(1)]], at)
        });
        std::iter::successors(own, |(child, _)| {
            Some((&self.all[child.parent?], child.born))
        })
        .take(MAX_ANCESTORS)
    }

    fn covering<'a>(&'a self, space: &'a Space, address: u64) -> impl Iterator<Item = usize> + 'a {
        let after = (space.symbols)
            .partition_point(|&(id, _)| *self.symbols[id].addresses.start() <= address);
        (space.symbols[..after].iter().rev().take(MAX_OVERLAPS))
            .take_while(move |&&(_, reach)| reach >= address)
            .map(|&(id, _)| id)
            .filter(move |&id| self.symbols[id].addresses.contains(&address))
    }

    /// The last symbol that was there by then, or else the first to be named afterwards.
    pub fn find(&self, pid: u32, address: u64, at: Moment) -> Option<usize> {
        let was_there = |id: usize, at: Moment| match self.symbols[id].time_ns {
            Some(time_ns) => time_ns <= at.time_ns,
            None => id < at.symbols,
        };
        let earlier = self.lineage(pid, at).find_map(|(space, at)| {
            (self.covering(space, address))
                .filter(|&id| was_there(id, at))
                .max_by_key(|&id| (self.symbols[id].time_ns, id))
        });
        let later = || (self.lineage(pid, at)).find_map(|(it, _)| self.covering(it, address).min());
        earlier.or_else(later)
    }

    /// Whether `address` is known to have held more than one function.
    pub fn is_reused(&self, pid: u32, address: u64, at: Moment) -> bool {
        let symbols = (self.lineage(pid, at)).flat_map(|(space, _)| self.covering(space, address));
        let mut timed = symbols.filter(|&id| self.symbols[id].time_ns.is_some());
        timed.nth(1).is_some()
    }
}
