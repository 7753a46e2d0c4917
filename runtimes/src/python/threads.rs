//! Finds the `PyThreadState`s of a thread, whether or not it holds the GIL.

use rustc_hash::FxHashMap;

use super::layout::Threads;
use crate::memory::{Address, Memory};

const MAX_INTERPRETERS: usize = 256;
const MAX_THREADS: usize = 1 << 14;

#[derive(Default)]
pub(super) struct ThreadStates {
    /// By `pthread_t`, the state that last had frames, while there is one interpreter.
    last: FxHashMap<Address, Address>,
}

fn list(memory: Memory, first: Address, next: u64) -> impl Iterator<Item = Address> {
    std::iter::successors(memory.pointer(first), move |&it| memory.pointer(it + next))
}

impl ThreadStates {
    /// Gives `read` each state of `thread`, that of the newest interpreter first. It says whether the state has
    /// frames: one that waits for its own thread to start has its creator's id, and none.
    pub fn each(
        &mut self,
        memory: Memory,
        layout: &Threads,
        (runtime, thread): (Address, Address),
        mut read: impl FnMut(Address) -> bool,
    ) -> Option<()> {
        let is_its = |state: Address| memory.address(state + layout.id) == Some(thread);
        let interpreters = runtime + layout.first_interpreter;
        let newest = memory.pointer(interpreters)?;
        // A state that was freed keeps its id, which a new thread may have too.
        let is_listed = |state: Address| {
            let link = match memory.pointer(state + layout.previous) {
                Some(previous) => previous + layout.next,
                None => newest + layout.first,
            };
            memory.address(link) == Some(state)
        };
        if memory.pointer(newest + layout.next_interpreter).is_none()
            && let Some(&state) = self.last.get(&thread)
            && is_its(state)
            && is_listed(state)
            && read(state)
        {
            return Some(());
        }
        let states = (list(memory, interpreters, layout.next_interpreter).take(MAX_INTERPRETERS))
            .flat_map(|interpreter| list(memory, interpreter + layout.first, layout.next));
        for state in states.take(MAX_THREADS) {
            if is_its(state) && read(state) {
                if self.last.len() >= MAX_THREADS {
                    self.last.clear();
                }
                self.last.insert(thread, state);
            }
        }
        Some(())
    }
}
