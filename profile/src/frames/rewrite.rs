//! Takes frames out of a recording's stacks, visiting each stack once.

use crate::next_id;
use crate::read::{EMPTY_STACK, Frame, NO_STACK, Recording, Stack};

/// What becomes of a stack's innermost frame, there and in the stacks inside it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Fate {
    Shown,
    Hidden,
    /// Hidden only in stacks that have a script's frame, on either side of it.
    HiddenBesideScripts,
}

impl Fate {
    pub fn shown_if(is_shown: bool) -> Self {
        if is_shown { Self::Shown } else { Self::Hidden }
    }
}

/// The new stacks that stand for an old one. They differ only until a script's frame is met.
#[derive(Clone, Copy, Default)]
struct Successors {
    itself: u32,
    /// What it is to the stacks inside it that have a script's frame.
    beside_scripts: u32,
    has_script: bool,
}

impl Recording {
    /// By stack, where a frame's fate does not depend on its neighbours.
    pub(super) fn fates(&self, fate: impl Fn(&Frame) -> Fate) -> Vec<Fate> {
        (EMPTY_STACK..next_id(&self.stacks))
            .map(|stack| self.frames_of(stack).next().map_or(Fate::Shown, &fate))
            .collect()
    }

    /// `fates` are by stack.
    pub(super) fn rewrite_stacks(&mut self, fates: &[Fate]) {
        let old_ends = self.walk_ends();
        let (mut stacks, mut ends) = (vec![Stack::default()], vec![NO_STACK]);
        let mut successors = vec![Successors::default()];
        for (id, &Stack { parent, frame }) in self.stacks.iter().enumerate().skip(1) {
            let outer = successors[parent as usize];
            let has_script =
                outer.has_script || self.language_of(&self.frames[frame as usize]).is_some();
            let mut extend = |parent: u32, is_shown: bool| {
                let stack = match is_shown {
                    true => Stack { parent, frame },
                    false if parent == EMPTY_STACK || ends[parent as usize] == old_ends[id] => {
                        return parent;
                    }
                    // The same frames, as another stack, since its walk ended elsewhere.
                    false => stacks[parent as usize],
                };
                stacks.push(stack);
                ends.push(old_ends[id]);
                next_id(&stacks) - 1
            };
            let beside_scripts = extend(outer.beside_scripts, fates[id] == Fate::Shown);
            let is_alike =
                outer.itself == outer.beside_scripts && fates[id] != Fate::HiddenBesideScripts;
            let itself = match has_script || is_alike {
                true => beside_scripts,
                false => extend(outer.itself, fates[id] != Fate::Hidden),
            };
            successors.push(Successors {
                itself,
                beside_scripts,
                has_script,
            });
        }
        for sample in self.samples.iter_mut().chain(&mut self.wakers) {
            sample.stack = successors[sample.stack as usize].itself;
        }
        (self.stacks, self.rewritten_walk_ends) = (stacks, Some(ends));
    }
}
