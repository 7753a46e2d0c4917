//! One walk of one thread, as a reader takes part in it.

use crate::fingerprint::Fingerprint;
use crate::memory::{Address, Memory};
use crate::sites::Sites;
use crate::{Language, Role, ScriptFrame, Site};

/// The script's frames of a walk.
#[derive(Default)]
pub(crate) struct Found {
    pub frames: Vec<ScriptFrame>,
    /// How many more functions it may have. Inlined ones and stubs are not counted.
    pub room: usize,
    /// The host of the first function for which there was no room.
    pub overflow: Option<usize>,
    pub has_unreadable: bool,
    /// Kept for its room, since a stable sort would allocate.
    numbered: Vec<(usize, ScriptFrame)>,
}

impl Found {
    /// A reader names stubs before it places functions, and a process may have two readers.
    #[inline]
    pub fn sort_by_host(&mut self) {
        if !self.frames.is_sorted_by_key(|frame| frame.host) {
            self.numbered.extend(self.frames.drain(..).enumerate());
            (self.numbered).sort_unstable_by_key(|&(number, frame)| (frame.host, number));
            (self.frames).extend(self.numbered.drain(..).map(|(_, frame)| frame));
        }
    }
}

pub(crate) struct Walk<'a> {
    pub memory: Memory<'a>,
    /// The base of FS, which is also the thread's `pthread_t`.
    pub thread_pointer: Option<Address>,
    /// Differs between any two address spaces. It belongs in a fingerprint that holds a serial number.
    pub process: u64,
    pub language: Language,
    pub(crate) sites: &'a mut Sites,
    pub(crate) found: &'a mut Found,
}

impl Walk<'_> {
    /// Adds a function that the native frame `host` executes, after any that it has called. If `code` is
    /// new, `read` gives the functions inlined at that point, innermost first, and then the function
    /// itself. It may give none, and if it fails the frame is marked as unreadable.
    ///
    /// Gives `None` once the stack is as deep as it may be.
    #[inline]
    pub fn place(
        &mut self,
        host: usize,
        code: Fingerprint,
        read: impl FnOnce() -> Option<Vec<Site>>,
    ) -> Option<()> {
        let found = &mut *self.found;
        let Some(room) = found.room.checked_sub(1) else {
            found.overflow.get_or_insert(host);
            return None;
        };
        let Some(chain) = self.sites.chain(code.and(self.language as u64), read) else {
            self.mark_unreadable(host);
            return Some(());
        };
        if let Some((&outermost, inlined)) = chain.split_last() {
            let frame = |site, role| ScriptFrame { host, site, role };
            for &site in inlined {
                found.frames.push(frame(site, Role::Inlined));
            }
            found.frames.push(frame(outermost, Role::Function));
            found.room = room;
        }
        Some(())
    }

    /// Names the native frame `host`, which is in code that the runtime generated for its own use.
    pub fn name_stub(
        &mut self,
        host: usize,
        code: Fingerprint,
        name: impl FnOnce() -> Option<String>,
    ) {
        let language = self.language;
        let read = || {
            Some(vec![Site {
                language,
                function: name()?,
                file: String::new(),
                line: None,
            }])
        };
        if let Some(&[site]) = self.sites.chain(code.and(Role::Stub as u64).and(!0), read) {
            let role = Role::Stub;
            self.found.frames.push(ScriptFrame { host, site, role });
        }
    }

    /// Says that `host` executes one or more functions that cannot be read.
    #[cold]
    pub fn mark_unreadable(&mut self, host: usize) {
        let language = self.language;
        let read = || Some(vec![Site::unreadable(language)]);
        if let Some(&[site]) = self.sites.chain(Fingerprint::of(language as u64), read) {
            let role = Role::Function;
            let frame = ScriptFrame { host, site, role };
            if self.found.frames.last() != Some(&frame) {
                self.found.frames.push(frame);
            }
        }
        self.found.room = self.found.room.saturating_sub(1);
        self.found.has_unreadable = true;
    }
}
