//! Ends the stacks of waits and of the kernel's events at the functions that asked for them.

use rustc_hash::FxHashMap;

use crate::analysis::askers::{Asker, Askers};
use crate::next_id;
use crate::read::{EMPTY_STACK, Frame, Location, Recording, Sample, Stack};

impl Recording {
    /// Makes the user's function that waited or called the kernel the leaf of each such sample, in
    /// place of the scheduler. What has been left out does not come back.
    pub fn charge_askers(&mut self) {
        if !self.has_asked_samples() {
            return;
        }
        let askers = Askers::new(self);
        let mut cut = FxHashMap::default();
        for index in 0..self.samples.len() {
            if self.is_asked(&self.samples[index]) {
                let asker = askers.of(self.samples[index].stack);
                self.samples[index].stack =
                    *cut.entry(asker).or_insert_with(|| self.ending_at(asker));
            }
        }
        self.charges_askers = true;
    }

    pub(crate) fn has_asked_samples(&self) -> bool {
        self.samples.iter().any(|sample| self.is_asked(sample))
    }

    fn is_asked(&self, sample: &Sample) -> bool {
        self.activity_of(sample).wait.is_some() || self.is_kernel_event(sample.event)
    }

    /// Functions that were inlined into the asker go too.
    fn ending_at(&mut self, Asker { stack, call }: Asker) -> u32 {
        if stack == EMPTY_STACK || self.leaf_calls(stack).end == call as usize + 1 {
            return stack;
        }
        let Stack { parent, frame } = self.stacks[stack as usize];
        let frame = self.frames[frame as usize];
        let location = self.location_of(&frame).clone();
        self.locations.push(Location {
            calls: location.calls.start..call + 1,
            ..location
        });
        let location = next_id(&self.locations) - 1;
        self.frames.push(Frame { location, ..frame });
        let frame = next_id(&self.frames) - 1;
        self.stacks.push(Stack { parent, frame });
        if let Some(ends) = &mut self.rewritten_walk_ends {
            ends.push(ends[stack as usize]);
        }
        next_id(&self.stacks) - 1
    }
}
