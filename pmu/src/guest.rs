//! Drives the guest's counters from their feeds, and raises its PMIs.

use std::io;

use crate::event::{Counter, MIN_INTERVAL_NS, Rings};
use crate::feed::{Feed, Needs, Supply};
use crate::model::{Fault, Model, Programming, Registers};
use crate::notice::{Notice, Notices};
use crate::rings::Stretch;
use crate::{Sources, Vcpu};

const LVT_MASKED: u32 = 1 << 16;
const LVT_MODE: u32 = 0x700;
const LVT_MODE_NMI: u32 = 0x400;
/// With a detour it must stay well under the 250 µs that perf aims at, or perf would shorten its period
/// without end.
const MIN_SIMULATED_INTERVAL_NS: u64 = 50_000;
const MAX_RESPITE_NS: u64 = 10_000_000;

pub(crate) struct GuestPmu {
    model: Model,
    registers: Box<dyn Registers>,
    slots: Vec<Slot>,
    gate: PmiGate,
    pmis: u64,
}

#[derive(Default)]
struct Slot {
    programming: Option<Programming>,
    /// What `feed` was opened for. Both outlast a pause, since Linux stops its counters at every
    /// context switch and opening a perf event is slow.
    event: Option<(Counter, Rings)>,
    feed: Option<Feed>,
    /// Events that are not in the register yet, because they would overflow it too soon.
    held: u64,
    /// A precise feed's PMI that was held up waits for as many events again. The first event after
    /// the wait would too often be the first of a burst.
    detour: u64,
}

/// Keeps PMIs far enough apart for the guest to get work done between them, whatever period it asks
/// for. Its times are running times.
#[derive(Default)]
struct PmiGate {
    min_interval_ns: u64,
    since_pmi_ns: u64,
    closed_for_ns: u64,
    was_in_handler: bool,
}

impl PmiGate {
    fn advance(&mut self, ns: u64) {
        self.since_pmi_ns = self.since_pmi_ns.saturating_add(ns);
        self.closed_for_ns = self.closed_for_ns.saturating_sub(ns);
    }

    /// A guest caught still in its handler is left alone, once it is seen to be out, for half as long
    /// again. So it keeps a third of its time however slow the handler is.
    fn admit(&mut self, in_nmi: bool) -> bool {
        if std::mem::replace(&mut self.was_in_handler, in_nmi) || in_nmi {
            self.closed_for_ns =
                (self.since_pmi_ns / 2).clamp(self.min_interval_ns, MAX_RESPITE_NS);
        }
        let is_open = self.closed_for_ns == 0;
        if is_open {
            (self.since_pmi_ns, self.closed_for_ns) = (0, self.min_interval_ns);
        }
        is_open
    }
}

impl GuestPmu {
    pub(crate) fn new(model: Model, sources: &Sources) -> Self {
        let registers = model.registers();
        Self {
            slots: registers.counts().iter().map(|_| Slot::default()).collect(),
            model,
            registers,
            gate: PmiGate {
                min_interval_ns: match sources.simulates() {
                    true => MIN_SIMULATED_INTERVAL_NS,
                    false => MIN_INTERVAL_NS,
                },
                ..PmiGate::default()
            },
            pmis: 0,
        }
    }

    pub(crate) fn pmis(&self) -> u64 {
        self.pmis
    }

    pub(crate) fn read(&self, msr: u32) -> Result<u64, Fault> {
        self.registers.read(msr)
    }

    pub(crate) fn write(
        &mut self,
        msr: u32,
        value: u64,
        supply: &Supply,
        notices: &mut Notices,
    ) -> Result<(), Fault> {
        self.registers.write(msr, value)?;
        for (index, slot) in self.slots.iter_mut().enumerate() {
            slot.programming = self.registers.programming(index);
            // Held events belong to a counter that waits just short of its overflow.
            if self.registers.until_wrap(index) > 1 {
                slot.held = 0;
            }
            if let Some(Programming { counter, rings, .. }) = slot.programming
                && slot.event.replace((counter, rings)) != Some((counter, rings))
            {
                slot.held = 0;
                let counter = match supply.platform.sources.simulates() {
                    true => self.model.simulated_meaning(counter),
                    false => counter,
                };
                slot.feed = Feed::open(counter, rings, supply, notices)
                    .map_err(|error| error.to_string())
                    .map_err(|why| notices.add(Notice::NotCounted { counter, why }))
                    .ok();
            }
        }
        Ok(())
    }

    pub(crate) fn start(&mut self, needs: &mut Needs) -> io::Result<()> {
        for (index, slot) in self.slots.iter_mut().enumerate() {
            match (&mut slot.feed, slot.programming) {
                (None, _) => {}
                (Some(feed), None) => feed.stop()?,
                (Some(feed), Some(_))
                    if slot.held > 0 && feed.is_precise() && self.gate.closed_for_ns == 0 =>
                {
                    feed.start(Some(slot.detour.max(1)), needs)?;
                }
                (Some(feed), Some(_)) if slot.held > 0 => {
                    feed.start(None, needs)?;
                    needs.stop_after(self.gate.closed_for_ns);
                }
                (Some(feed), Some(Programming { interrupts, .. })) => {
                    // Stopping the vCPU while no PMI may be raised would only slow it.
                    let earliest = feed.events_in(self.gate.closed_for_ns).unwrap_or(0);
                    let until_pmi = self.registers.until_wrap(index).max(earliest);
                    feed.start(interrupts.then_some(until_pmi), needs)?;
                }
            }
        }
        Ok(())
    }

    pub(crate) fn feeds(&mut self) -> impl Iterator<Item = &mut Feed> {
        self.slots.iter_mut().filter_map(|slot| slot.feed.as_mut())
    }

    /// An overflow and its NMI always come at one exit. AMD's driver relies on that: it waits only
    /// briefly for the NMI of a wrapped counter, and reports a later one as unknown.
    pub(crate) fn collect(&mut self, stretch: Stretch, vcpu: &mut impl Vcpu) -> io::Result<()> {
        let was_closed = self.gate.closed_for_ns > 0;
        self.gate.advance(stretch.ns);
        let mut wants_pmi = false;
        for (index, slot) in self.slots.iter_mut().enumerate() {
            if let (Some(feed), Some(programming)) = (&mut slot.feed, slot.programming) {
                let events = feed.collect(stretch)?;
                slot.held = slot.held.saturating_add(events);
                slot.detour = match was_closed {
                    true => slot.held.saturating_sub(self.registers.until_wrap(index)),
                    false => slot.detour.saturating_sub(events),
                };
                wants_pmi |= programming.interrupts
                    && slot.held >= self.registers.until_wrap(index)
                    && feed.is_at_event();
            }
        }
        let raises_pmi = wants_pmi && self.gate.admit(vcpu.in_nmi()?);
        for (index, slot) in self.slots.iter_mut().enumerate() {
            let events = match slot.programming {
                None => continue,
                Some(programming) if programming.interrupts && !raises_pmi => {
                    slot.held.min(self.registers.until_wrap(index) - 1)
                }
                Some(_) => slot.held,
            };
            self.registers.add(index, events);
            slot.held -= events;
        }
        // As in hardware, a PMI that meets a masked entry is lost.
        if raises_pmi && vcpu.lvtpc()? & (LVT_MASKED | LVT_MODE) == LVT_MODE_NMI {
            vcpu.inject_nmi()?;
            self.pmis += 1;
        }
        Ok(())
    }
}
