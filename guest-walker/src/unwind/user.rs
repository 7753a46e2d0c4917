//! Walks a user stack.

use super::cache::DirectCache;
use super::code::Calls;
use super::step::UserFrame;
use super::{Arrival, Position, Progress, code, push, user_code};
use crate::guide::Unguided;
use crate::registers::Context;
use crate::table::rule::Rule;
use crate::{End, Frame, Guide, Interest, Mapping, Place, Process, Registers, Step, VirtAddr};

/// The user half of a [`Walker`](crate::Walker), for stacks that are not in a guest.
pub struct UserUnwinder {
    /// A return address is in here only once it has been seen to follow a call.
    rules: DirectCache<Rule>,
    /// Whether each frame that was left by its frame pointer had set that itself.
    owners: DirectCache<bool>,
}

impl Default for UserUnwinder {
    fn default() -> Self {
        Self {
            rules: DirectCache::new(Rule::Unknown),
            owners: DirectCache::new(false),
        }
    }
}

impl UserUnwinder {
    /// Adds the frames of a thread that was stopped with `registers`, until there are `depth`.
    pub fn unwind(
        &mut self,
        process: &mut impl Process,
        registers: &Registers,
        depth: usize,
        frames: &mut Vec<Frame>,
    ) -> End {
        self.unwind_guided(process, registers, &mut Unguided, depth, frames)
    }

    /// The same, with `guide` taking part.
    pub fn unwind_guided(
        &mut self,
        process: &mut impl Process,
        registers: &Registers,
        guide: &mut impl Guide,
        depth: usize,
        frames: &mut Vec<Frame>,
    ) -> End {
        let start = (&registers.into(), Arrival::Interrupted);
        self.unwind_from(process, start, guide, depth, frames)
    }

    pub(crate) fn unwind_from(
        &mut self,
        process: &mut impl Process,
        (context, arrival): (&Context, Arrival),
        guide: &mut impl Guide,
        depth: usize,
        frames: &mut Vec<Frame>,
    ) -> End {
        let mut walk = UserWalk {
            process,
            rules: &mut self.rules,
            owners: &mut self.owners,
            mapping: Mapping::NONE,
            earlier: [Mapping::NONE; 4],
            evicted: 0,
            entered: Mapping::NONE.start,
            interest: Interest::None,
            may_have_skipped: false,
            searched: 0,
            has_passed_go_scheduler: false,
        };
        let Err(end) = walk.run(UserFrame::new(*context), arrival, guide, depth, frames);
        let end = match end {
            End::Complete if walk.may_have_skipped => End::NoUnwindInfo,
            end => end,
        };
        guide.finish(process, frames.len(), end);
        end
    }
}

pub(super) struct UserWalk<'a, P> {
    pub process: &'a mut P,
    rules: &'a mut DirectCache<Rule>,
    pub owners: &'a mut DirectCache<bool>,
    /// The code mapping of the address that was last resolved.
    pub mapping: Mapping,
    earlier: [Mapping; 4],
    evicted: usize,
    /// The start of the mapping that the guide last entered, and what it wants there.
    entered: VirtAddr,
    pub interest: Interest,
    /// A frame pointer was followed that may have been an older frame's.
    pub may_have_skipped: bool,
    /// The bytes of stack that have been searched for skipped callers.
    pub searched: u64,
    pub has_passed_go_scheduler: bool,
}

impl<P: Process> UserWalk<'_, P> {
    fn run(
        &mut self,
        mut frame: UserFrame,
        mut arrival: Arrival,
        guide: &mut impl Guide,
        depth: usize,
        frames: &mut Vec<Frame>,
    ) -> Result<std::convert::Infallible, End> {
        let (mut progress, first) = (Progress::default(), frames.len());
        let mut is_guides_word = false;
        loop {
            if arrival == Arrival::Call && self.mapping.start == self.entered {
                let (frame, progress) = (&mut frame, &mut progress);
                match self.interest {
                    Interest::None => {
                        self.follow_known_calls(frame, progress, |_| true, depth, frames)
                    }
                    Interest::Places => {
                        let note = |place| {
                            guide.note(place);
                            true
                        };
                        self.follow_known_calls(frame, progress, note, depth, frames)
                    }
                    Interest::Steps { start, end } => {
                        let is_other = |place: Place| !(start..end).contains(&place.ip);
                        self.follow_known_calls(frame, progress, is_other, depth, frames)
                    }
                }?;
            }
            let callee = frame.position();
            let resolved = if is_guides_word {
                self.resolve_vouched(callee.ip)
            } else {
                self.resolve(callee.ip, arrival)
            };
            let (rule, needs_guides_word) = match resolved {
                Ok(rule) => (rule, false),
                Err(End::BadReturnAddress)
                    if self.interest != Interest::None
                        && self.returns_to_anonymous_data(callee.ip) =>
                {
                    (Rule::Unknown, true)
                }
                Err(end) => {
                    // The first address is a fact, even where there is no code.
                    if frames.len() == first {
                        push(frames, depth, Frame::unknown(callee.ip, false))?;
                    }
                    // Ruby starts a fiber with a null return address in the last word of its stack.
                    // Outside an interpreter's own code, that is no sign of a stack's end.
                    let is_at_top = callee.sp.0.is_multiple_of(crate::PAGE_SIZE as u64);
                    let is_fiber = self.interest == Interest::Places
                        && arrival == Arrival::Call
                        && callee.ip.0 == 0
                        && is_at_top;
                    return Err(if is_fiber { End::Complete } else { end });
                }
            };
            // The kernel makes a handler return to the start of a trampoline, not after a call.
            let is_trampoline = matches!(
                rule,
                Rule::General { signal: true, .. } | Rule::SignalReturn
            );
            let is_return_address =
                arrival == Arrival::SystemCall || arrival == Arrival::Call && !is_trampoline;
            push(
                frames,
                depth,
                self.mapping.frame(callee.ip, is_return_address),
            )?;

            self.enter_mapping(guide);
            let place = callee.place(frames.len() - 1);
            let step = match self.interest {
                Interest::Places => {
                    guide.note(place);
                    Step::Native
                }
                Interest::Steps { start, end } if (start..end).contains(&place.ip) => {
                    guide.step(self.process, &frame.for_guide(place, arrival, self.process))
                }
                _ => Step::Native,
            };
            is_guides_word = step != Step::Native;
            if needs_guides_word && !is_guides_word {
                frames.pop();
                return Err(End::BadReturnAddress);
            }
            arrival = match (step, &rule) {
                (Step::Stop(end), _) => return Err(end),
                (Step::Caller { ip, sp, bp }, _) => {
                    let first = Position { ip, sp };
                    progress.check(callee, first)?;
                    let (first, progress) = ((first, bp), &mut progress);
                    frame = self.follow_guide(guide, first, progress, depth, frames)?;
                    arrival = Arrival::Call;
                    continue;
                }
                (Step::Native, Rule::Standard(rule)) => {
                    frame.apply(rule, self.process).map(|()| Arrival::Call)?
                }
                (Step::Native, _) => self.step_unusually(&mut frame, rule, arrival)?,
            };
            progress.check(callee, frame.position())?;
        }
    }

    /// Tells the guide of the current mapping, unless it was the last.
    #[inline]
    pub fn enter_mapping(&mut self, guide: &mut impl Guide) {
        if self.mapping.start != self.entered {
            self.entered = self.mapping.start;
            self.interest = guide.enter(self.process, &self.mapping);
        }
    }

    /// Nearly all of a warm walk: return addresses in one mapping, whose standard rules are cached.
    #[inline(never)]
    fn follow_known_calls(
        &self,
        frame: &mut UserFrame,
        progress: &mut Progress,
        mut may_follow: impl FnMut(Place) -> bool,
        depth: usize,
        frames: &mut Vec<Frame>,
    ) -> Result<(), End> {
        let mapping = self.mapping;
        let mut callee = frame.position();
        loop {
            let site = Arrival::Call.site(callee.ip);
            let key = mapping
                .rule_key(site, Arrival::Call)
                .filter(|_| mapping.contains(site));
            let Some(Rule::Standard(rule)) = key.and_then(|key| self.rules.get(key)) else {
                return Ok(());
            };
            if frames.len() < depth && !may_follow(callee.place(frames.len())) {
                return Ok(());
            }
            push(frames, depth, mapping.frame(callee.ip, true))?;
            let caller = frame.apply_from(callee.sp, rule, self.process)?;
            progress.check(callee, caller)?;
            callee = caller;
        }
    }

    #[inline(never)]
    fn step_unusually(
        &mut self,
        frame: &mut UserFrame,
        rule: Rule,
        arrival: Arrival,
    ) -> Result<Arrival, End> {
        match rule {
            Rule::Outermost => Err(End::Complete),
            Rule::General {
                position,
                count,
                signal,
            } => {
                let table = self
                    .mapping
                    .table
                    .and_then(|number| self.process.table(number));
                frame.apply_general(
                    table.ok_or(End::BadFrame)?.stored(position),
                    count,
                    self.process,
                )?;
                Ok(if signal {
                    Arrival::Interrupted
                } else {
                    Arrival::Call
                })
            }
            Rule::SignalReturn => frame
                .apply_signal_return(self.process)
                .map(|()| Arrival::Interrupted),
            Rule::Go { size, role } => self.leave_go_frame(frame, size, role, arrival),
            Rule::GoScheduler { position } => self
                .leave_go_scheduler(frame, position, arrival)
                .map(|()| Arrival::Call),
            Rule::GoSwitch { entry } => self
                .leave_go_system_stack(frame, entry)
                .map(|()| Arrival::Call),
            Rule::Standard(rule) | Rule::Inferred(rule) if self.try_rule(frame, &rule) => {
                Ok(Arrival::Call)
            }
            _ => self.step_without_table(frame, arrival),
        }
    }

    /// Finds the mapping and the rule of a frame. Fails for a return address that cannot be one.
    #[inline]
    pub fn resolve(&mut self, address: VirtAddr, arrival: Arrival) -> Result<Rule, End> {
        let site = arrival.site(address);
        if !self.mapping.contains(site) && self.change_mapping(site).is_none() {
            return Err(if arrival == Arrival::Call {
                End::BadReturnAddress
            } else {
                End::Unmapped
            });
        }
        let key = self.mapping.rule_key(site, arrival);
        match key.and_then(|key| self.rules.get(key)) {
            Some(rule) => Ok(*rule),
            None => self.resolve_anew(address, arrival, key),
        }
    }

    #[inline(never)]
    pub fn change_mapping(&mut self, at: VirtAddr) -> Option<()> {
        if let Some(known) = self.earlier.iter().find(|mapping| mapping.contains(at)) {
            self.mapping = *known;
            return Some(());
        }
        self.mapping = self
            .process
            .mapping(at)
            .filter(|mapping| mapping.executable)?;
        self.earlier[self.evicted % self.earlier.len()] = self.mapping;
        self.evicted += 1;
        Some(())
    }

    #[inline(never)]
    fn resolve_anew(
        &mut self,
        address: VirtAddr,
        arrival: Arrival,
        key: Option<u64>,
    ) -> Result<Rule, End> {
        let table = self
            .mapping
            .table
            .and_then(|number| self.process.table(number));
        let rule_at = |at| table.map_or(Rule::Unknown, |it| it.rule(self.mapping.offset_of(at)));
        let mut rule = rule_at(arrival.site(address));
        let needs_call = match rule {
            // A planted address lies within its function. Any other is a pointer to the next one.
            Rule::Outermost => rule_at(address) != Rule::Outermost,
            Rule::General { signal, .. } => !signal,
            _ => true,
        };
        if arrival == Arrival::Call && needs_call {
            match self.code_before(address).map(code::ends_with_call) {
                Some(true) => {}
                Some(false) if user_code::is_signal_return(self.process, address) => {
                    rule = Rule::SignalReturn
                }
                Some(false) => return Err(End::BadReturnAddress),
                None if matches!(rule, Rule::Unknown | Rule::Inferred(_)) => {
                    return Err(End::Unmapped);
                }
                // The guest has evicted the code. The table vouches for it until it can be checked.
                None => return Ok(rule),
            }
        }
        if let Some(key) = key {
            if rule == Rule::Unknown {
                let calls = if arrival == Arrival::Call {
                    Calls::Passed
                } else {
                    Calls::ProveNothing
                };
                rule = user_code::look_ahead(self.process, address, calls)
                    .map_or(rule, Rule::Inferred);
            }
            self.rules.insert(key, rule);
        }
        Ok(rule)
    }

    /// The bytes before `address`, with zeros for any that lie before its mapping.
    pub fn code_before(&self, address: VirtAddr) -> Option<[u8; 7]> {
        let mut bytes = [0; 7];
        let length = address.above(self.mapping.start).min(7);
        self.process.read_code(
            address.minus(length),
            &mut bytes[7 - crate::memory::index(length)..],
        )?;
        Some(bytes)
    }
}

impl Mapping {
    /// What the rule at `site` is cached under, if it can be.
    #[inline]
    fn rule_key(&self, site: VirtAddr, arrival: Arrival) -> Option<u64> {
        let offset = self.offset_of(site);
        let table = self.table.filter(|_| offset >> 31 == 0)?;
        Some(u64::from(table) << 32 | offset << 1 | u64::from(arrival == Arrival::Call))
    }
}
