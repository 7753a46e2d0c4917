//! The counters that vmprof itself counts or samples on, which the guest cannot see.

use std::io;

use serde::{Deserialize, Serialize};
use simulator::Culprit;

use crate::event::{Counter, EventKind, EventSpec, Rings};
use crate::feed::{Feed, Needs, Supply};
use crate::notice::{Notice, Notices};
use crate::period::{Overflow, Period, Sampler};
use crate::rings::Stretch;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Request {
    pub counter: Counter,
    pub rings: Rings,
    /// `None` only counts.
    pub period: Option<Period>,
}

pub(crate) struct HostCounter {
    request: Request,
    feed: Feed,
    total: u64,
    sampler: Option<Sampler>,
}

impl HostCounter {
    pub(crate) fn open(
        request: Request,
        supply: &Supply,
        notices: &mut Notices,
    ) -> io::Result<Self> {
        let Request { counter, rings, .. } = request;
        let feed = Feed::open(counter, rings, supply, notices)
            .map_err(|why| io::Error::other(format!("cannot count {counter}: {why}")))?;
        let sampler = |period| {
            let sampler = Sampler::new(period, |ns| feed.events_in(ns));
            if feed.is_precise() {
                sampler.scattered()
            } else {
                sampler
            }
        };
        let mut opened = Self {
            sampler: request.period.map(sampler),
            request,
            feed,
            total: 0,
        };
        opened.report_raise(notices);
        Ok(opened)
    }

    pub(crate) fn total(&self) -> (u64, f64) {
        (self.total, self.feed.coverage())
    }

    pub(crate) fn start(&mut self, needs: &mut Needs) -> io::Result<()> {
        let left = self.sampler.as_ref().map(Sampler::until_overflow);
        if self.feed.is_precise() {
            return self.feed.start(left.map(|left| left.max(1)), needs);
        }
        if left == Some(0) {
            // It overflowed at an exit in mid-instruction, where no sample can be taken.
            needs.stop_after(0);
        }
        self.feed.start(left.filter(|&left| left > 0), needs)
    }

    pub(crate) fn feed(&mut self) -> &mut Feed {
        &mut self.feed
    }

    pub(crate) fn collect(&mut self, stretch: Stretch) -> io::Result<()> {
        let events = self.feed.collect(stretch)?;
        self.total = self.total.saturating_add(events);
        if let Some(sampler) = &mut self.sampler {
            sampler.add(events, stretch.ns);
        }
        Ok(())
    }

    pub(crate) fn overflow(&mut self, request: usize, notices: &mut Notices) -> Option<Overflow> {
        let sampler = self.sampler.as_mut().filter(|_| self.feed.is_at_event())?;
        let overflow = sampler.overflow(request)?;
        self.report_raise(notices);
        Some(overflow)
    }

    pub(crate) fn culprit(&self) -> Option<Culprit> {
        self.feed.culprit()
    }

    fn report_raise(&mut self, notices: &mut Notices) {
        if let Some(sampler) = &mut self.sampler
            && std::mem::take(&mut sampler.was_raised)
        {
            let event = EventSpec {
                kind: EventKind::Counter(self.request.counter),
                rings: self.request.rings,
            };
            notices.add(Notice::PeriodRaised { event });
        }
    }
}
