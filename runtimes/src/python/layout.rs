//! Where CPython keeps what is read, in bytes from the start of each structure.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Layout {
    pub minor: u8,
    pub threads: Threads,
    pub frames: Frames,
    pub frame: Frame,
    pub code: Code,
    pub objects: Objects,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Threads {
    /// In `_PyRuntimeState`.
    pub first_interpreter: u64,
    /// These two are in `PyInterpreterState`, and the rest in `PyThreadState`.
    pub next_interpreter: u64,
    pub first: u64,
    pub previous: u64,
    pub next: u64,
    pub id: u64,
    /// The innermost frame, or `_PyCFrame`.
    pub top: u64,
}

/// How a thread's frames are tied to the calls of the evaluation loop.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) enum Frames {
    /// Up to 3.10, each is an object with a call of its own, and counts its instruction from the first.
    Objects {
        instruction_size: u64,
        owners: Owners,
    },
    /// In 3.11 and 3.12, each call has a `_PyCFrame` on the C stack, which points to its innermost frame.
    UnderCalls {
        current: u64,
        outer: u64,
        entry: Entry,
    },
    /// Since 3.13, each call has only a shim frame there.
    UnderShims {
        entry: Entry,
        copies: Option<Copies>,
    },
}

/// The byte that marks the outermost frame of a call: in 3.11 a real one, and since then a shim.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Entry {
    pub member: u64,
    pub least: u8,
}

/// Without the GIL, a thread of 3.14 may run its own copy of the bytecode.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Copies {
    pub index_in_frame: u64,
    pub array_in_code: u64,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Frame {
    pub previous: u64,
    pub code: u64,
    pub instruction: u64,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Code {
    pub file: u64,
    pub first_line: u64,
    /// Qualified since 3.11.
    pub name: u64,
    pub line_table: u64,
    /// The bytecode itself since 3.11, and before that a pointer to it.
    pub instructions: u64,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Objects {
    /// The length of a string, of bytes, of a tuple or of bytecode.
    pub size: u64,
    pub bytes: u64,
    pub text_state: u64,
    /// In that state, three bits give the size of a character. `compact` and `ascii` follow.
    pub text_kind_bit: u8,
    /// Where the characters of a compact string start.
    pub ascii_text: u64,
    pub other_text: u64,
}

/// What leads to the function that owns some code, which alone has its qualified name up to 3.10.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Owners {
    pub globals: u64,
    pub value_stack: u64,
    pub constants: u64,
    pub flags: u64,
    pub stack_size: u64,
    pub function_code: u64,
    pub function_name: u64,
    pub closure: u64,
    pub type_name: u64,
    pub type_flags: u64,
    pub type_dict: u64,
    pub dict_keys: u64,
    pub dict_values: u64,
    pub tuple_items: u64,
}
