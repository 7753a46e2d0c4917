//! CPython. Its native stack is ordinary, and its own frames are a list that hangs from each thread's state.

mod code;
mod frames;
mod generated;
mod layout;
mod lines;
mod objects;
mod owners;
mod published;
mod recognise;
mod threads;

use std::ops::Range;

use self::code::{Namer, Qualified};
use self::frames::{Chain, Frame};
use self::layout::{Frames, Layout};
pub(crate) use self::recognise::{Description, SECTION, SIGN, VERSIONS, recognise};
use self::threads::ThreadStates;
use crate::memory::Address;
use crate::reader::{NativeStack, Reader};
use crate::walk::Walk;

pub(crate) struct Interpreter {
    layout: Layout,
    state: Address,
    evaluation: [Range<u64>; 2],
    threads: ThreadStates,
    frames: Vec<Frame>,
    qualified: Qualified,
}

impl Interpreter {
    pub fn new(description: &Description, bias: u64) -> Self {
        let biased = |part: Range<u64>| part.start.wrapping_add(bias)..part.end.wrapping_add(bias);
        Self {
            layout: description.layout,
            state: Address(description.state) + bias,
            evaluation: description.evaluation.clone().map(biased),
            threads: ThreadStates::default(),
            frames: Vec::new(),
            qualified: Qualified::default(),
        }
    }
}

impl Reader for Interpreter {
    fn finish(&mut self, walk: &mut Walk, native: &NativeStack) {
        let Some(thread) = walk.thread_pointer else {
            return;
        };
        let (memory, layout) = (walk.memory, &self.layout);
        self.frames.clear();
        let mut chain = Chain {
            memory,
            layout,
            native,
            frames: &mut self.frames,
            limit: walk.found.room + 1,
        };
        (self.threads).each(memory, &layout.threads, (self.state, thread), |state| {
            let before = chain.frames.len();
            chain.follow(state);
            chain.frames.len() > before
        });
        if let Frames::Objects { .. } = layout.frames {
            chain.match_with_calls(&self.evaluation);
        }
        let mut namer = Namer::new(layout, &mut self.qualified);
        (self.frames.iter()).try_for_each(|frame| namer.place(walk, frame));
    }
}
