//! Names a frame, from its code object.

use rustc_hash::FxHashMap;

use super::frames::Frame;
use super::layout::{Frames, Layout};
use super::objects::Fields;
use super::{lines, owners};
use crate::fingerprint::Fingerprint;
use crate::memory::{Address, Memory};
use crate::walk::Walk;
use crate::{Language, Site};

/// Of a code object, which has all that is read within this many bytes.
const CODE_BYTES: usize = 160;
const MAX_QUALIFIED: usize = 1 << 14;

/// A code object, as it is during one walk.
#[derive(Clone, Copy)]
struct Code {
    at: Address,
    name: Address,
    file: Address,
    line_table: Address,
    first_line: i32,
    /// In bytes, since 3.11.
    length: u64,
    /// It holds the names' text: a new object often has all the addresses of one that was freed.
    fingerprint: Fingerprint,
}

/// The names that had to be searched for, by their code's fingerprint.
pub(super) type Qualified = FxHashMap<Fingerprint, String>;

/// Names the frames of one walk.
pub(super) struct Namer<'a> {
    layout: &'a Layout,
    qualified: &'a mut Qualified,
    /// A recursion has the same code again, and a module's functions the same file.
    last_code: Option<Code>,
    last_file: Option<(Address, Fingerprint)>,
}

impl<'a> Namer<'a> {
    pub fn new(layout: &'a Layout, qualified: &'a mut Qualified) -> Self {
        Self {
            layout,
            qualified,
            last_code: None,
            last_file: None,
        }
    }

    /// Gives `None` once the stack is as deep as it may be.
    #[inline]
    pub fn place(&mut self, walk: &mut Walk, frame: &Frame) -> Option<()> {
        let memory = walk.memory;
        if self.last_code.is_none_or(|last| last.at != frame.code) {
            self.last_code = self.read_code(memory, frame.code);
        }
        let found = self.last_code.map(|code| {
            // Since 3.13, a nameless frame checks what `__init__` returns.
            let is_shim = code.first_line == 0 && code.name == code.file;
            (code, (!is_shim).then(|| self.offset(memory, frame, &code)))
        });
        match found {
            Some((_, None)) => Some(()),
            Some((code, Some(Some(offset)))) => {
                let read = || Some(vec![self.site(memory, frame, &code, offset)?]);
                walk.place(frame.host, code.fingerprint.and(offset), read)
            }
            _ => {
                walk.mark_unreadable(frame.host);
                Some(())
            }
        }
    }

    #[inline]
    fn read_code(&mut self, memory: Memory, at: Address) -> Option<Code> {
        let (layout, objects) = (&self.layout.code, &self.layout.objects);
        let fields = Fields::<CODE_BYTES>::read(memory, at.non_null()?)?;
        let (name, file) = (fields.address(layout.name)?, fields.address(layout.file)?);
        let line_table = fields.address(layout.line_table)?;
        let first_line = fields.i32(layout.first_line)?;
        let size = fields.address(objects.size)?.0;
        let file_text = match self.last_file {
            Some((last, text)) if last == file => text,
            _ => objects.text_fingerprint(memory, file)?,
        };
        self.last_file = Some((file, file_text));
        let mut fingerprint = (objects.text_fingerprint(memory, name)?)
            .and(file_text.value())
            .and(size ^ u64::from(first_line.cast_unsigned()) << 32)
            .and(line_table.0);
        // What `exec` compiles has one name for its file, so it may differ in nothing but its lines.
        if file_text == Fingerprint::of(0).and_bytes(b"<string>") {
            fingerprint = fingerprint.and(objects.bytes_fingerprint(memory, line_table)?.value());
        }
        Some(Code {
            at,
            name,
            file,
            line_table,
            first_line,
            length: size.wrapping_mul(2),
            fingerprint,
        })
    }

    /// Of the frame's instruction, in bytes. `None` if that is not in its code.
    #[inline]
    fn offset(&self, memory: Memory, frame: &Frame, code: &Code) -> Option<u64> {
        let within = |start: Address| match Address(frame.instruction).above(start) {
            offset if offset <= code.length => Some(offset),
            // Up to 3.12, a frame starts one instruction before its code.
            offset => (offset == 2u64.wrapping_neg()).then_some(0),
        };
        let own = code.at + self.layout.code.instructions;
        match self.layout.frames {
            Frames::Objects { .. } => Some(frame.instruction),
            Frames::UnderShims {
                copies: Some(copies),
                ..
            } => within(own).or_else(|| {
                let index = memory.u32(frame.at + copies.index_in_frame)?;
                // The array starts with its size.
                let entries = memory.pointer(code.at + copies.array_in_code)? + 8;
                within(memory.pointer(entries.element(index, 8))?)
            }),
            _ => within(own),
        }
    }

    #[cold]
    fn site(&mut self, memory: Memory, frame: &Frame, code: &Code, offset: u64) -> Option<Site> {
        let Layout { minor, objects, .. } = self.layout;
        let mut function = objects.text(memory, code.name)?;
        if let Frames::Objects { owners, .. } = &self.layout.frames {
            if self.qualified.len() >= MAX_QUALIFIED {
                self.qualified.clear();
            }
            let search = || owners::qualify(memory, self.layout, owners, frame, function);
            function = (self.qualified.entry(code.fingerprint))
                .or_insert_with(search)
                .clone();
        }
        let distance = lines::distance(*minor, &objects.bytes(memory, code.line_table)?, offset);
        // A module starts at a line 0.
        let line = u32::try_from(i64::from(code.first_line) + distance).ok();
        Some(Site {
            language: Language::Python,
            function,
            file: objects.text(memory, code.file)?,
            line: line.map(|line| line.max(1)),
        })
    }
}
