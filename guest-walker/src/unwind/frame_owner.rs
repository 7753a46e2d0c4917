//! Whether RBP is a frame's own pointer. If it is an older frame's, following it skips a caller.

use super::step::UserFrame;
use super::user::UserWalk;
use super::{Arrival, code, frame_code};
use crate::registers::number::{RBP, RSP};
use crate::table::rule::Rule;
use crate::{Mapping, PAGE_SIZE, Process, VirtAddr};

/// How much of its stack one walk searches. Past that, a frame needs its code to speak for it.
const MAX_SEARCHED: u64 = 32 << 10;
/// Code does not lie this close to a stack's frames, or to address zero.
const NOT_CODE: u64 = 16 * PAGE_SIZE as u64;

impl<P: Process> UserWalk<'_, P> {
    /// For a `frame` in `own`, whose frame pointer `bp` has led to `caller`.
    pub fn owns_frame_pointer(
        &mut self,
        frame: &UserFrame,
        own: Mapping,
        bp: VirtAddr,
        caller: VirtAddr,
    ) -> bool {
        let (ip, sp) = (frame.ip(), frame.sp());
        let size = bp.above(sp);
        if size == 0 {
            return true;
        }
        let key = ip.0 ^ caller.0.rotate_left(21) ^ size.rotate_left(48);
        let known = self.owners.get(key).copied();
        if known == Some(true) {
            return true;
        }
        // What the stack holds may change, so a doubt is not kept for good.
        let callers = self.mapping;
        let is_own = known.is_none() && frame_code::shows_frame(self.process, &own, ip, size)
            || !self.may_hide_caller(frame, own, bp, caller);
        self.mapping = callers;
        self.owners.insert(key, is_own);
        is_own
    }

    /// If RBP is an older frame's, two return addresses lie below it, which may be one and the same:
    /// this function's, and one into the function that set RBP. Stale ones seldom fit both parts.
    #[cold]
    fn may_hide_caller(
        &mut self,
        frame: &UserFrame,
        own: Mapping,
        bp: VirtAddr,
        caller: VirtAddr,
    ) -> bool {
        let (ip, sp) = (frame.ip(), frame.sp());
        self.searched = self.searched.saturating_add(bp.above(sp));
        if self.searched > MAX_SEARCHED {
            return true;
        }
        // If the frame's maker is known to start before this code, any other owner lies between.
        let maker = self.function_called_before(caller).filter(|&start| {
            own.contains(start) && start <= ip && frame_code::opens_frame(self.process, start)
        });
        let mut has_own_caller = false;
        for slot in (0..bp.above(sp)).step_by(8).map(|offset| sp.plus(offset)) {
            let Some(value) = self.process.read_u64(slot).map(VirtAddr) else {
                return true;
            };
            let is_data = value.0 < NOT_CODE
                || value.is_kernel()
                || value.0.abs_diff(sp.0) < NOT_CODE && !own.contains(value);
            if is_data {
                continue;
            }
            let Ok(rule) = self.resolve(value, Arrival::Call) else {
                continue;
            };
            has_own_caller = has_own_caller
                || self.function_called_before(value).is_none_or(|start| {
                    own.contains(start)
                        && start <= ip
                        && !frame_code::opens_frame(self.process, start)
                });
            let may_own = match rule {
                Rule::Standard(rule) | Rule::Inferred(rule) if rule.base == RSP => {
                    slot.plus(8u32).offset(rule.offset) == bp.plus(16u32)
                }
                Rule::Standard(rule) | Rule::Inferred(rule) => rule.base == RBP,
                _ => true,
            };
            if has_own_caller && may_own && maker.is_none_or(|start| (start..ip).contains(&value)) {
                return true;
            }
        }
        false
    }

    /// Where the call before `address`, in the current mapping, goes. `None` if that is by way of a
    /// pointer, or of a function that may jump on to another.
    fn function_called_before(&self, address: VirtAddr) -> Option<VirtAddr> {
        let target = address.offset(code::direct_call_distance(self.code_before(address)?)?);
        (!frame_code::jumps_on(self.process, target)).then_some(target)
    }
}
