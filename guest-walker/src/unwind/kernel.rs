//! Walks a kernel stack, by ORC or by frame pointer, as far as the entry from user mode.

use super::cache::DirectCache;
use super::{Arrival, Position, Progress, SavedRegisters, UserEntry, code, push};
use crate::image::Unwinder;
use crate::image::orc::{OrcBase, OrcEntry, OrcKind};
use crate::linux::{KernelView, LoadedCode};
use crate::registers::Context;
use crate::registers::number::{RBP, RIP, RSP};
use crate::{Detours, End, Frame, ModuleId, Modules, PhysicalMemory, VirtAddr};

/// A BPF program has 512 bytes of stack, and saves a few registers.
const MAX_GENERATED_FRAME: u64 = 1024;

/// The registers that are known after a call.
const TRACKED: u32 = 1 << RBP | 1 << RSP | 1 << RIP;

/// How to step out of a kernel frame.
#[derive(Clone, Copy)]
enum Site {
    Orc(OrcEntry),
    FramePointer,
    /// Code in no known module, such as a classic BPF filter, which keeps a frame pointer.
    Generated,
    /// The assembly around system calls and interrupts.
    Entry(Option<OrcEntry>),
    Thunk,
    /// The change of stacks in a context switch, with this many words pushed.
    Switch(u8),
    Outermost,
    Unknown,
}

/// The sites in the kernel's image that have been met, by link address.
pub(crate) struct KernelRules(DirectCache<Site>);

impl Default for KernelRules {
    fn default() -> Self {
        Self(DirectCache::new(Site::Unknown))
    }
}

/// Where a step leads.
pub(super) enum Next {
    /// The context now describes the caller.
    Caller,
    Saved(SavedRegisters),
    Outermost,
}

pub(crate) struct KernelWalk<'a, M: ?Sized> {
    pub view: &'a KernelView<'a, M>,
    pub rules: &'a mut KernelRules,
    pub loaded: &'a mut LoadedCode,
    pub modules: &'a mut dyn Modules,
    /// The base of the stopped CPU's variables.
    pub per_cpu: Option<u64>,
    pub detours: Option<&'a Detours>,
}

impl<M: PhysicalMemory + ?Sized> KernelWalk<'_, M> {
    pub fn run(
        &mut self,
        context: &mut Context,
        mut arrival: Arrival,
        depth: usize,
        frames: &mut Vec<Frame>,
    ) -> Result<UserEntry, End> {
        let mut progress = Progress::default();
        let ret_from_fork = self
            .view
            .slid(self.view.tables.facts.landmarks.ret_from_fork.start);
        loop {
            if arrival == Arrival::Call {
                self.follow_known_calls(context, depth, frames);
            } else if let Some(origin) = self.detours.and_then(|it| it.origin(context.ip())) {
                context.set(RIP, origin.0);
            }
            let callee = Position {
                ip: context.ip(),
                sp: context.sp(),
            };
            if callee.ip == ret_from_fork {
                arrival = Arrival::Interrupted;
            }
            let (frame, site) = self.resolve(context, arrival)?;
            push(frames, depth, frame)?;
            let next = match site {
                Site::Orc(entry) if entry.kind == OrcKind::Call => {
                    self.step_by_orc(entry, context)?;
                    context.known &= TRACKED;
                    Next::Caller
                }
                _ => self.step_unusually(site, context, arrival)?,
            };
            arrival = match next {
                Next::Caller => Arrival::Call,
                Next::Outermost => return Ok(UserEntry::InTask),
                Next::Saved(saved) if saved.is_user() => return Ok(UserEntry::Found(saved)),
                Next::Saved(saved) => {
                    *context = saved.context;
                    Arrival::Interrupted
                }
            };
            progress.check(
                callee,
                Position {
                    ip: context.ip(),
                    sp: context.sp(),
                },
            )?;
        }
    }

    /// Nearly all of a warm walk: cached return addresses in functions whose frames have a fixed size.
    /// It stops in front of anything else, errors included.
    #[inline(never)]
    fn follow_known_calls(&self, context: &mut Context, depth: usize, frames: &mut Vec<Frame>) {
        while frames.len() < depth
            && let Some(frame) = self.step_over_known_call(context)
        {
            frames.push(frame);
        }
    }

    /// The commonest case of [`Self::step_by_orc`]. `context` changes only if it succeeds.
    #[inline]
    fn step_over_known_call(&self, context: &mut Context) -> Option<Frame> {
        let (frame, key) = self.in_image(context.ip(), true);
        let &Site::Orc(
            entry @ OrcEntry {
                kind: OrcKind::Call,
                sp_base: OrcBase::Register(RSP),
                sp_offset: 1..,
                ..
            },
        ) = self.known_site(&frame, key)?
        else {
            return None;
        };
        let sp = context.sp().offset(entry.sp_offset);
        let ip = VirtAddr(self.view.u64(sp.minus(8u32))?);
        match entry.bp_base {
            OrcBase::Undefined => {}
            OrcBase::PreviousSp => context.set(RBP, self.view.u64(sp.offset(entry.bp_offset))?),
            _ => return None,
        }
        context.known &= TRACKED;
        context.values[usize::from(RIP)] = ip.0;
        context.values[usize::from(RSP)] = sp.0;
        Some(frame)
    }

    /// The frame that `address` is if it lies in the kernel's image, and its site's key in the cache.
    #[inline]
    fn in_image(&self, address: VirtAddr, is_return_address: bool) -> (Frame, u64) {
        let offset = self.view.link_address(address);
        let frame = Frame {
            address: address.0,
            offset,
            module: ModuleId::KERNEL,
            kernel: true,
            is_return_address,
        };
        // Link addresses have their top bit set, so it is free to tell the two uses apart.
        (frame, offset ^ u64::from(is_return_address) << 63)
    }

    #[inline]
    fn known_site(&self, frame: &Frame, key: u64) -> Option<&Site> {
        self.rules
            .0
            .get(key)
            .filter(|_| VirtAddr(frame.offset).is_kernel())
    }

    /// Names a frame and finds its site. Fails for a return address that cannot be one.
    #[inline]
    fn resolve(&mut self, context: &Context, arrival: Arrival) -> Result<(Frame, Site), End> {
        let (frame, key) = self.in_image(context.ip(), arrival == Arrival::Call);
        match self.known_site(&frame, key) {
            Some(site) => Ok((frame, *site)),
            None => self.resolve_anew(context, arrival, frame, key),
        }
    }

    #[inline(never)]
    fn resolve_anew(
        &mut self,
        context: &Context,
        arrival: Arrival,
        frame: Frame,
        key: u64,
    ) -> Result<(Frame, Site), End> {
        let (view, address) = (self.view, context.ip());
        let at = arrival.site(address);
        let is_plausible = |site| {
            arrival != Arrival::Call
                || matches!(site, Site::Outermost)
                || view
                    .tables
                    .facts
                    .landmarks
                    .init_text
                    .contains(&frame.offset)
                || follows_call(view, address)
        };
        if view.tables.is_text(view.link_address(at)) {
            let site = match self.image_site(view.link_address(at)) {
                Site::Orc(entry) if arrival == Arrival::Interrupted => {
                    Site::Orc(self.with_flags_on_stack(entry, at).unwrap_or(entry))
                }
                site => site,
            };
            return match site {
                _ if is_plausible(site) => {
                    self.rules.0.insert(key, site);
                    Ok((frame, site))
                }
                // The code that starts a CPU pushes its own address, and clears RBP.
                Site::FramePointer if context.get(RBP) == Some(0) => Ok((frame, Site::Outermost)),
                _ => Err(End::BadReturnAddress),
            };
        }
        let (module, offset, site) = match (
            self.loaded.find(view, at, self.modules),
            view.tables.facts.unwinder,
        ) {
            (None, Unwinder::FramePointer) => (ModuleId::UNKNOWN, address.0, Site::FramePointer),
            (None, _) => (ModuleId::UNKNOWN, address.0, Site::Generated),
            (Some(region), unwinder) => (
                region.module,
                address.above(region.base),
                match unwinder {
                    _ if region.is_bpf() => Site::FramePointer,
                    Unwinder::Orc(format) => region
                        .orc_entry(view, at, format)
                        .map_or(Site::Unknown, Site::Orc),
                    Unwinder::FramePointer => Site::FramePointer,
                    Unwinder::None => Site::Unknown,
                },
            ),
        };
        // Any data can look like a call, but all generated code lies above the image.
        let is_code =
            module != ModuleId::UNKNOWN || address >= view.slid(view.tables.facts.image.end);
        if arrival == Arrival::Call && !(is_code && is_plausible(site)) {
            return Err(End::BadReturnAddress);
        }
        Ok((
            Frame {
                module,
                offset,
                ..frame
            },
            site,
        ))
    }

    fn image_site(&self, link_address: u64) -> Site {
        let (tables, landmarks) = (self.view.tables, &self.view.tables.facts.landmarks);
        if let Some(pushed) = landmarks.pushed_by_switch(link_address) {
            return Site::Switch(pushed);
        }
        let orc = match tables.facts.unwinder {
            Unwinder::Orc(format) => tables.orc_entry(link_address, format),
            _ => None,
        };
        match (tables.facts.unwinder, orc) {
            _ if landmarks.ret_from_fork.contains(&link_address) => Site::Outermost,
            _ if landmarks.entry_text.contains(&link_address) => Site::Entry(orc),
            _ if landmarks.is_thunk(link_address) => Site::Thunk,
            (Unwinder::FramePointer, _) => Site::FramePointer,
            (_, Some(entry)) if entry.kind == OrcKind::End => Site::Outermost,
            (_, Some(entry)) if entry.kind != OrcKind::Undefined => Site::Orc(entry),
            _ => Site::Unknown,
        }
    }

    #[inline(never)]
    fn step_unusually(
        &mut self,
        site: Site,
        context: &mut Context,
        arrival: Arrival,
    ) -> Result<Next, End> {
        let next = match site {
            Site::Outermost => Some(Next::Outermost),
            Site::Orc(entry) => return self.step_by_orc(entry, context),
            Site::Entry(entry) => {
                return self
                    .step_in_entry(entry, context, arrival)
                    .ok_or(End::NoUnwindInfo);
            }
            Site::Thunk => return self.step_in_thunk(context).ok_or(End::NoUnwindInfo),
            Site::Switch(pushed) => self.step_in_switch(pushed, context),
            Site::Unknown => self.step_if_frameless(context, arrival),
            Site::FramePointer => self
                .step_if_frameless(context, arrival)
                .or_else(|| self.step_by_frame_pointer(context)),
            Site::Generated => self.step_if_frameless(context, arrival).or_else(|| {
                let frame_size = VirtAddr(context.get(RBP)?).above(context.sp());
                if frame_size <= MAX_GENERATED_FRAME {
                    self.step_by_frame_pointer(context)
                } else {
                    None
                }
            }),
        };
        context.known &= TRACKED;
        next.ok_or(End::NoUnwindInfo)
    }

    #[inline]
    pub(super) fn step_by_orc(&self, entry: OrcEntry, context: &mut Context) -> Result<Next, End> {
        let read = |at| self.view.u64(at).ok_or(End::Unmapped);
        let register = |number| context.get(number).map(VirtAddr).ok_or(End::BadFrame);
        let sp = match entry.sp_base {
            OrcBase::Register(number) => register(number)?.offset(entry.sp_offset),
            OrcBase::SpIndirect => VirtAddr(read(context.sp())?).offset(entry.sp_offset),
            OrcBase::BpIndirect => VirtAddr(read(register(RBP)?.offset(entry.sp_offset))?),
            OrcBase::Undefined | OrcBase::PreviousSp => return Err(End::NoUnwindInfo),
        };
        let saved = match entry.kind {
            OrcKind::Call => {
                match entry.bp_base {
                    OrcBase::Undefined => {}
                    OrcBase::PreviousSp => context.set(RBP, read(sp.offset(entry.bp_offset))?),
                    OrcBase::Register(RBP) => {
                        context.set(RBP, read(register(RBP)?.offset(entry.bp_offset))?)
                    }
                    _ => context.known &= !(1 << RBP),
                }
                context.set(RIP, read(sp.minus(8u32))?);
                context.set(RSP, sp.0);
                return Ok(Next::Caller);
            }
            OrcKind::Registers => SavedRegisters::whole(self.view, sp),
            OrcKind::InterruptFrame => SavedRegisters::interrupt_frame(self.view, sp, context),
            OrcKind::Undefined | OrcKind::End => return Err(End::NoUnwindInfo),
        };
        saved.map(Next::Saved).ok_or(End::BadFrame)
    }
}

pub(super) fn follows_call<M: PhysicalMemory + ?Sized>(
    view: &KernelView<M>,
    address: VirtAddr,
) -> bool {
    view.array(address.minus(7u32))
        .is_some_and(code::ends_with_call)
}
