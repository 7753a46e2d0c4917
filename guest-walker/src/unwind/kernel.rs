//! Walks a kernel stack, by ORC or by frame pointer, as far as the entry from user mode.

use super::cache::DirectCache;
use super::{Arrival, Position, Progress, SavedRegisters, UserEntry, code, push};
use crate::image::Unwinder;
use crate::image::orc::{OrcBase, OrcEntry, OrcKind};
use crate::linux::{KernelView, LoadedCode};
use crate::registers::Context;
use crate::registers::number::{RBP, RIP, RSP};
use crate::{End, Frame, ModuleId, Modules, PhysicalMemory, VirtAddr};

/// `sp2` in the TSS, where the SYSCALL entry parks the user's RSP.
const TSS_SP2: u64 = 20;
/// A BPF program has 512 bytes of stack, and saves a few registers.
const MAX_GENERATED_FRAME: u64 = 1024;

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
enum Next {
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
}

impl<M: PhysicalMemory + ?Sized> KernelWalk<'_, M> {
    pub fn run(
        &mut self,
        mut context: Context,
        mut arrival: Arrival,
        depth: usize,
        frames: &mut Vec<Frame>,
    ) -> Result<UserEntry, End> {
        let mut progress = Progress::default();
        let ret_from_fork = self
            .view
            .slid(self.view.tables.facts.landmarks.ret_from_fork.start);
        loop {
            let callee = Position {
                ip: context.ip(),
                sp: context.sp(),
            };
            if callee.ip == ret_from_fork {
                arrival = Arrival::Interrupted;
            }
            let (frame, site) = self.resolve(&context, arrival)?;
            push(frames, depth, frame)?;
            let next = match site {
                Site::Orc(entry) if entry.kind == OrcKind::Call => {
                    self.step_by_orc(entry, &mut context)?;
                    // Only RBP is tracked through calls.
                    context.known &= 1 << RBP | 1 << RSP | 1 << RIP;
                    Next::Caller
                }
                _ => self.step_unusually(site, &mut context, arrival)?,
            };
            arrival = match next {
                Next::Caller => Arrival::Call,
                Next::Outermost => return Ok(UserEntry::InTask),
                Next::Saved(saved) if saved.is_user() => return Ok(UserEntry::Found(saved)),
                Next::Saved(saved) => {
                    context = saved.context;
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

    /// Names a frame and finds its site. Fails for a return address that cannot be one.
    #[inline]
    fn resolve(&mut self, context: &Context, arrival: Arrival) -> Result<(Frame, Site), End> {
        let address = context.ip();
        let is_return_address = arrival == Arrival::Call;
        let offset = self.view.link_address(address);
        let frame = Frame {
            address: address.0,
            offset,
            module: ModuleId::KERNEL,
            kernel: true,
            is_return_address,
        };
        // Link addresses have their top bit set, so it is free to tell the two uses apart.
        let key = offset ^ u64::from(is_return_address) << 63;
        match self
            .rules
            .0
            .get(key)
            .filter(|_| VirtAddr(offset).is_kernel())
        {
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
                || follows_call(view, address)
        };
        if view.tables.is_text(view.link_address(at)) {
            let site = self.image_site(view.link_address(at));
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
        context.known &= 1 << RBP | 1 << RSP | 1 << RIP;
        next.ok_or(End::NoUnwindInfo)
    }

    #[inline]
    fn step_by_orc(&self, entry: OrcEntry, context: &mut Context) -> Result<Next, End> {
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

    /// The kernel never unwinds from the middle of its entry code, so its tables are not exact
    /// there. Each of their answers is checked, and there are other ways to the saved registers.
    fn step_in_entry(
        &self,
        entry: Option<OrcEntry>,
        context: &mut Context,
        arrival: Arrival,
    ) -> Option<Next> {
        let (view, landmarks) = (self.view, &self.view.tables.facts.landmarks);
        let at = view.link_address(context.ip());
        if arrival == Arrival::Interrupted && landmarks.syscall_entry.contains(&at) {
            let user_sp = if landmarks.syscall_on_user_stack.contains(&at) {
                Some(context.sp().0)
            } else {
                (self.per_cpu.zip(landmarks.cpu_tss))
                    .and_then(|(base, tss)| view.u64(view.per_cpu(base, tss).plus(TSS_SP2)))
            };
            return SavedRegisters::of_system_call(context, user_sp.unwrap_or(0)).map(Next::Saved);
        }
        if landmarks
            .exits_to_user
            .iter()
            .any(|exit| exit.contains(&at))
        {
            return Some(Next::Outermost);
        }
        let mut caller = *context;
        match entry.map(|entry| self.step_by_orc(entry, &mut caller)) {
            Some(Ok(Next::Caller)) if self.is_return_address(caller.ip()) => {
                *context = caller;
                Some(Next::Caller)
            }
            Some(Ok(saved @ Next::Saved(_))) => Some(saved),
            _ => SavedRegisters::search(view, context).map(Next::Saved),
        }
    }

    /// A thunk's caller is at the top of the stack, or under one word of the thunk's own: the
    /// address of its trap for speculation, or the target that replaced that.
    fn step_in_thunk(&mut self, context: &mut Context) -> Option<Next> {
        let landmarks = &self.view.tables.facts.landmarks;
        let (slot, address) = [0u32, 8].into_iter().find_map(|distance| {
            let slot = context.sp().plus(distance);
            let address = self.view.pointer(slot)?;
            let is_own = distance == 0 && self.is_function_start(address)
                || landmarks.is_thunk(self.view.link_address(address));
            (!is_own && self.is_return_address(address)).then_some((slot, address))
        })?;
        context.set(RIP, address.0);
        context.set(RSP, slot.plus(8u32).0);
        Some(Next::Caller)
    }

    fn step_if_frameless(&self, context: &mut Context, arrival: Arrival) -> Option<Next> {
        if arrival != Arrival::Interrupted {
            return None;
        }
        let frame = code::look_ahead(context.ip(), code::Calls::ProveFrame, |at, into| {
            self.view.read(at, into)
        })?;
        let slot = context.sp().offset(frame.return_address);
        let address = self
            .view
            .pointer(slot)
            .filter(|&address| self.is_return_address(address))?;
        if let Some(offset) = frame.saved_rbp {
            context.set(RBP, self.view.u64(context.sp().offset(offset))?);
        }
        context.set(RIP, address.0);
        context.set(RSP, slot.plus(8u32).0);
        Some(Next::Caller)
    }

    fn step_by_frame_pointer(&self, context: &mut Context) -> Option<Next> {
        let frame_pointer = VirtAddr(context.get(RBP)?);
        if frame_pointer.0 == 0 {
            return Some(Next::Outermost);
        }
        // Interrupt entries point RBP one byte into the registers that they saved.
        if frame_pointer.0 & 1 == 1 {
            return SavedRegisters::whole(self.view, frame_pointer.minus(1u32)).map(Next::Saved);
        }
        context.set(RIP, self.view.u64(frame_pointer.plus(8u32))?);
        context.set(RBP, self.view.u64(frame_pointer)?);
        context.set(RSP, frame_pointer.plus(16u32).0);
        Some(Next::Caller)
    }

    fn is_function_start(&self, address: VirtAddr) -> bool {
        let link_address = self.view.link_address(address);
        self.view
            .tables
            .function(link_address)
            .is_some_and(|function| function.start == link_address)
    }

    /// Whether `address` is in or above the kernel's text, and follows a call or starts a task.
    fn is_return_address(&self, address: VirtAddr) -> bool {
        let (facts, link_address) = (&self.view.tables.facts, self.view.link_address(address));
        link_address == facts.landmarks.ret_from_fork.start
            || address >= self.view.slid(facts.image.start) && follows_call(self.view, address)
    }
}

fn follows_call<M: PhysicalMemory + ?Sized>(view: &KernelView<M>, address: VirtAddr) -> bool {
    view.array(address.minus(7u32))
        .is_some_and(code::ends_with_call)
}
