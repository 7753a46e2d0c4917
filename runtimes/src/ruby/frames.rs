//! Reads a fiber's control frames, and finds the method that each is in.

use super::heap::{Fields, Heap, is_object};
use super::layout::{context, frame, method};
use crate::memory::Address;

/// `VM_FRAME_MAGIC_*`, in an environment's flags.
const MAGIC_MASK: u64 = 0x7fff_0001;
const METHOD: u64 = 0x1111_0001;
const BLOCK: u64 = 0x2222_0001;
const CLASS: u64 = 0x3333_0001;
const TOP: u64 = 0x4444_0001;
const C_FUNCTION: u64 = 0x5555_0001;
const C_BLOCK: u64 = 0x6666_0001;
const EVAL: u64 = 0x7777_0001;
const RESCUE: u64 = 0x7888_0001;
const DUMMY: u64 = 0x7999_0001;
/// The environment has none around it.
const LOCAL: u64 = 0x02;
/// When the frame returns, so does its `vm_exec`.
const FINISH: u64 = 0x20;

/// `imemo_type`.
const SPECIAL_VARIABLES: u64 = 2;
const METHOD_ENTRY: u64 = 6;

const MAX_NESTING: usize = 256;
/// Frames are read this many bytes at a time.
const BATCH: usize = 512;
/// Enough for `ep`.
const FRAME_BYTES: usize = 40;

/// `rb_execution_context_t`.
pub(super) struct Context {
    leaf: Address,
    end: Address,
    /// The innermost place to catch a jump, which is a variable on the fiber's native stack.
    pub tag: Address,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Method,
    /// A `rescue` or `ensure` clause, which runs on top of the frame that it is written in.
    Clause,
    /// A block, a class's body, a file or an `eval`.
    OtherCode,
    CFunction,
    /// One that backtraces leave out.
    Hidden,
    Unreadable,
}

#[derive(Clone, Copy)]
pub(super) struct Frame {
    pub kind: Kind,
    pub pc: Address,
    pub iseq: Address,
    environment: Environment,
}

/// The three words that end at an `ep`.
#[derive(Clone, Copy)]
struct Environment {
    /// A method entry, a lexical scope, special variables that hold either, or nothing.
    holder: Address,
    outer: Address,
    flags: u64,
}

#[derive(Clone, Copy)]
pub(super) struct Method {
    pub owner: Address,
    /// Differs between any two definitions in a process.
    pub serial: u64,
    /// The ID that it was defined with.
    pub name: u64,
    /// If it was defined with `def`.
    pub iseq: Option<Address>,
}

/// What a frame's code is written in.
#[derive(Clone, Copy)]
pub(super) struct Scope {
    pub method: Option<Method>,
    /// Then the code may be freed while the method lives on.
    pub is_in_eval: bool,
}

impl Context {
    pub fn read(heap: &Heap, at: Address) -> Option<Self> {
        let fields = heap.fields::<32>(at)?;
        let stack = fields.address(context::STACK);
        let end = stack.element(fields.u64(context::STACK_WORDS), 8);
        let (leaf, tag) = (fields.address(context::FRAME), fields.address(context::TAG));
        let is_aligned = (end.above(leaf)).is_multiple_of(heap.layout.frame_size as u64);
        ((stack..=end).contains(&leaf) && is_aligned).then_some(Self { leaf, end, tag })
    }

    /// Adds frames from the leaf up, until more than `wanted` are there to be shown. True if that was all.
    pub fn frames(&self, heap: &Heap, wanted: usize, frames: &mut Vec<Frame>) -> bool {
        let size = heap.layout.frame_size;
        let (mut at, mut shown, mut batch) = (self.leaf, 0, [0; BATCH]);
        while at < self.end {
            let left = usize::try_from(self.end.above(at)).unwrap_or(BATCH);
            let batch = &mut batch[..left.min(BATCH / size * size)];
            if shown > wanted {
                return false;
            }
            if frames.len() > wanted.saturating_mul(8) || heap.memory.read(at, batch).is_none() {
                frames.push(Frame::UNREADABLE);
                return false;
            }
            for bytes in batch.chunks_exact(size).filter_map(<[u8]>::first_chunk) {
                let frame = Frame::read(heap, &Fields(*bytes)).unwrap_or(Frame::UNREADABLE);
                shown += usize::from(!matches!(frame.kind, Kind::Hidden | Kind::Clause));
                frames.push(frame);
            }
            at = at + batch.len() as u64;
        }
        true
    }
}

impl Environment {
    #[inline]
    fn read(heap: &Heap, ep: Address) -> Option<Self> {
        let words = heap.fields::<24>(ep - 16)?;
        let environment = Self {
            holder: words.address(0),
            outer: Address(words.u64(8) & !3),
            flags: words.u64(16),
        };
        // Once it has been copied to the heap, a pointer takes the place of its flags.
        (environment.flags & 1 == 1).then_some(environment)
    }

    /// The method entry that it holds, if any.
    #[inline]
    fn method(&self, heap: &Heap) -> Option<Option<Method>> {
        if !is_object(self.holder) {
            return Some(None);
        }
        let mut entry = heap.object(self.holder)?;
        if entry.internal_kind()? == SPECIAL_VARIABLES {
            match entry.fields.address(8) {
                held if is_object(held) => entry = heap.object(held)?,
                _ => return Some(None),
            }
        }
        if entry.internal_kind()? != METHOD_ENTRY {
            return Some(None);
        }
        let definition = heap.fields::<48>(entry.fields.address(method::DEFINITION))?;
        // The lowest bits are an `rb_method_type_t`.
        let is_iseq = definition.u64(0) & 0xf == 0;
        Some(Some(Method {
            owner: entry.fields.address(method::OWNER),
            serial: definition.u64(method::SERIAL),
            name: definition.u64(method::NAME),
            iseq: is_iseq.then(|| definition.address(method::CODE)),
        }))
    }
}

impl Frame {
    const UNREADABLE: Self = Self {
        kind: Kind::Unreadable,
        pc: Address(0),
        iseq: Address(0),
        environment: Environment {
            holder: Address(0),
            outer: Address(0),
            flags: 0,
        },
    };

    #[inline]
    fn read(heap: &Heap, fields: &Fields<FRAME_BYTES>) -> Option<Self> {
        let (pc, iseq) = (fields.address(frame::PC), fields.address(frame::ISEQ));
        let environment = Environment::read(heap, fields.address(frame::ENVIRONMENT))?;
        let kind = match environment.flags & MAGIC_MASK {
            METHOD => Kind::Method,
            RESCUE => Kind::Clause,
            // An extension's `Init_` function runs under a frame with no code.
            TOP if pc.0 == 0 => Kind::Hidden,
            BLOCK | CLASS | TOP | EVAL => Kind::OtherCode,
            C_FUNCTION => Kind::CFunction,
            C_BLOCK | DUMMY => Kind::Hidden,
            _ => return None,
        };
        Some(Self {
            kind,
            pc,
            iseq,
            environment,
        })
    }

    /// Whether it is the outermost of those that one call of `vm_exec` runs.
    #[inline]
    pub fn ends_run(&self) -> bool {
        self.environment.flags & FINISH != 0 && self.kind != Kind::Hidden
    }

    /// Whether the two are calls of one method from one place, as in a recursion.
    #[inline]
    pub fn repeats(&self, other: &Self) -> bool {
        let identity = |it: &Self| (it.kind, it.pc, it.iseq, it.environment.holder);
        self.kind == Kind::Method && identity(self) == identity(other)
    }

    #[inline]
    pub fn scope(&self, heap: &Heap) -> Option<Scope> {
        let (mut environment, mut is_in_eval) = (self.environment, false);
        for _ in 0..MAX_NESTING {
            is_in_eval |= environment.flags & MAGIC_MASK == EVAL;
            let method = environment.method(heap)?;
            if method.is_some() || environment.flags & LOCAL != 0 {
                return Some(Scope { method, is_in_eval });
            }
            environment = Environment::read(heap, environment.outer)?;
        }
        None
    }
}
