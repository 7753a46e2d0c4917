//! Chooses which of a stack's frames the views see, by rewriting a recording's stacks.

mod asking;
mod insides;
mod rewrite;

use std::borrow::Cow;

use rustc_hash::FxHashSet;

use self::insides::Role;
use self::rewrite::Fate;
use crate::analysis::flat::shares;
use crate::analysis::lookup::find_shares;
use crate::read::{EMPTY_STACK, Frames, Recording};

impl Recording {
    /// Leaves only these frames in the stacks. What has been left out does not come back.
    pub fn keep_frames(&mut self, frames: Frames) {
        if !self.would_lose(frames) {
            return;
        }
        let fates = match frames {
            Frames::Mixed => self.mixed_fates(),
            _ => self.fates(|it| Fate::shown_if(self.language_of(it).is_none())),
        };
        self.rewrite_stacks(&fates);
        self.kept_frames = frames;
    }

    /// As [`keep_frames`](Self::keep_frames), for the old and the new side of a comparison. If only
    /// some of them have scripts' frames, all keep their native ones.
    pub fn keep_comparable_frames(sides: [&mut [Self]; 2], frames: Frames) {
        let [old, new] = sides
            .each_ref()
            .map(|side| side.iter().any(Self::has_scripts));
        let frames = if old == new { frames } else { Frames::Native };
        (sides.into_iter().flatten()).for_each(|recording| recording.keep_frames(frames));
    }

    /// Whether `wanted` names a function that `frames` would take out of some samples.
    pub fn would_hide(&self, frames: Frames, wanted: &str) -> bool {
        if !self.would_lose(frames) {
            return false;
        }
        let shown = self.with_frames(frames);
        let left: FxHashSet<_> = shares(&shown, &shown.samples, |call| call.symbol)
            .into_iter()
            .map(|(id, share)| (id, share.total.samples))
            .collect();
        find_shares(self, wanted).is_ok_and(|found| {
            (found.iter()).all(|(id, share)| !left.contains(&(*id, share.total.samples)))
        })
    }

    /// Counts inlined code as part of the function that it was inlined into.
    pub fn drop_inlined_calls(&mut self) {
        for location in &mut self.locations {
            location.calls.end = location.calls.start + 1;
        }
        if self.locations.iter().any(|it| it.is_inlined_script) {
            let fates = self.fates(|it| Fate::shown_if(!self.location_of(it).is_inlined_script));
            self.rewrite_stacks(&fates);
        }
    }

    pub(crate) fn with_frames(&self, frames: Frames) -> Cow<'_, Self> {
        let mut shown = Cow::Borrowed(self);
        if self.would_lose(frames) {
            shown.to_mut().keep_frames(frames);
        }
        shown
    }

    fn would_lose(&self, frames: Frames) -> bool {
        frames != Frames::All && self.kept_frames != Frames::Native && self.has_scripts()
    }

    fn mixed_fates(&self) -> Vec<Fate> {
        let roles = insides::roles(self);
        let role = |stack: u32| {
            let frame = self.frames_of(stack).next()?;
            Some(roles[self.calls_at(frame)[0].symbol as usize])
        };
        (EMPTY_STACK..)
            .zip(&self.stacks)
            .map(|(id, stack)| match role(id) {
                Some(Role::Inside) => Fate::HiddenBesideScripts,
                Some(Role::MayExecute) if role(stack.parent) == Some(Role::Script) => Fate::Hidden,
                _ => Fate::Shown,
            })
            .collect()
    }
}
