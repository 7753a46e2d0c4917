//! Works out each point once, and keeps it while its blob lasts.

use rustc_hash::FxHashMap;

use super::code_cache::{CodeCache, Stamp};
use super::interpreter::{self, Entries};
use super::layout::Structures;
use super::point::{Effort, Point, Stop};
use super::{compiled, stubs};
use crate::memory::Address;

/// Past this many, all are forgotten, and worked out again when they are next met.
const MAX_POINTS: usize = 28_000;

pub(super) struct Points {
    pub code_cache: CodeCache,
    entries: Option<Entries>,
    /// The interpreter is never freed, so it needs no stamp.
    known: FxHashMap<Stop, (Point, Option<Stamp>)>,
}

impl Points {
    pub fn new(code_cache: CodeCache) -> Self {
        Self {
            code_cache,
            entries: None,
            known: FxHashMap::default(),
        }
    }

    /// `None` if no frame can be there.
    #[inline]
    pub fn get(&mut self, vm: Structures, stop: Stop) -> Option<Point> {
        match self.known.get(&stop) {
            Some((point, stamp)) if stamp.as_ref().is_none_or(|it| it.holds(vm.memory)) => {
                Some(*point)
            }
            _ => self.learn(vm, stop),
        }
    }

    /// The stamp of the code at a return address that has just been got, and its frame's size if it is left by that.
    pub fn whole_frame(&self, pc: Address) -> Option<(Stamp, i32)> {
        let is_interrupted = false;
        let (point, stamp) = self.known.get(&Stop { pc, is_interrupted })?;
        Some(((*stamp)?, point.exit.size()?))
    }

    #[cold]
    fn learn(&mut self, vm: Structures, stop: Stop) -> Option<Point> {
        let studied = self.study(vm, stop, Effort::Quick)?;
        if self.known.len() >= MAX_POINTS {
            self.known.clear();
        }
        self.known.insert(stop, studied);
        Some(studied.0)
    }

    #[cold]
    pub fn study(
        &mut self,
        vm: Structures,
        stop: Stop,
        effort: Effort,
    ) -> Option<(Point, Option<Stamp>)> {
        let blob = self.code_cache.blob_with_code_at(vm, stop.pc)?;
        let point = if blob.is_nmethod {
            compiled::study(vm, &blob, stop, effort)?
        } else if interpreter::is_in(vm, &blob) {
            if self.entries.is_none() {
                self.entries = Entries::read(vm);
            }
            return Some((self.entries.as_ref()?.study(vm, &blob, stop)?, None));
        } else {
            stubs::study(vm, &blob, stop)?
        };
        Some((point, Some(blob.stamp)))
    }
}
