//! Gives each sample its own version of the frames whose code changed during the run.

use std::mem::take;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::next_id;
use crate::read::recording::{Recording, Stack};

/// How many frames may be looked at, and how many stacks added. Past either, samples keep their stacks.
const MAX_STEPS: usize = 1 << 27;
const MAX_NEW_STACKS: usize = 1 << 22;

/// `version` gives the frame that stands for one of `changing` at a time.
pub(super) fn restack(
    recording: &mut Recording,
    changing: &FxHashSet<u32>,
    mut version: impl FnMut(&mut Recording, u32, u64) -> u32,
) {
    let mut is_affected = vec![false];
    for stack in &recording.stacks[1..] {
        is_affected.push(is_affected[stack.parent as usize] || changing.contains(&stack.frame));
    }
    let mut added = FxHashMap::default();
    let (mut frames, mut steps) = (Vec::new(), 0);
    let (mut samples, mut wakers) = (take(&mut recording.samples), take(&mut recording.wakers));
    for sample in samples.iter_mut().chain(&mut wakers) {
        let mut stack = sample.stack;
        while is_affected[stack as usize] {
            let Stack { parent, frame } = recording.stacks[stack as usize];
            frames.push(frame);
            stack = parent;
        }
        steps += frames.len();
        if steps > MAX_STEPS || added.len() > MAX_NEW_STACKS {
            break;
        }
        for mut frame in frames.drain(..).rev() {
            if changing.contains(&frame) {
                frame = version(recording, frame, sample.time_ns);
            }
            let parent = stack;
            stack = *added.entry((parent, frame)).or_insert_with(|| {
                recording.stacks.push(Stack { parent, frame });
                next_id(&recording.stacks) - 1
            });
        }
        sample.stack = stack;
    }
    (recording.samples, recording.wakers) = (samples, wakers);
}
