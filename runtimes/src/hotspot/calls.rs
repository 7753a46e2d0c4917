//! The short way through the commonest frame: that of a compiled method, at a call.

use guest_walker::{End, Place, Step};
use rustc_hash::FxHashMap;

use super::code_cache::Stamp;
use super::layout::Structures;
use super::scopes::Position;
use crate::fingerprint::Fingerprint;
use crate::memory::Address;
use crate::walk::Walk;

/// Past this many, all are forgotten, and worked out again when they are next met.
const MAX_CALLS: usize = 28_000;

/// At a safepoint the frame is whole, so its size is all that HotSpot itself needs to leave it.
pub(super) struct Call {
    pub stamp: Stamp,
    pub frame_size: i32,
    pub nmethod: Address,
    pub position: Position,
    pub code: Fingerprint,
}

/// By return address.
#[derive(Default)]
pub(super) struct Calls(FxHashMap<Address, Call>);

impl Calls {
    pub fn remember(&mut self, return_address: Address, call: Call) {
        if self.0.len() >= MAX_CALLS {
            self.0.clear();
        }
        self.0.insert(return_address, call);
    }

    /// Names the frame and leaves it, if its call is known and its code is still there.
    #[inline]
    pub fn step(&self, vm: Structures, walk: &mut Walk, place: Place) -> Option<Step> {
        let call = (self.0.get(&place.ip.into())).filter(|it| it.stamp.holds(vm.memory))?;
        let sp = Address::from(place.sp).offset(call.frame_size);
        let (bp, ip) = (vm.memory.u64(sp - 16)?, vm.memory.address(sp - 8)?);
        let read = || call.position.sites(vm, call.nmethod);
        Some(match walk.place(place.index, call.code, read) {
            Some(()) => Step::Caller {
                ip: ip.into(),
                sp: sp.into(),
                bp,
            },
            None => Step::Stop(End::DepthLimit),
        })
    }
}
