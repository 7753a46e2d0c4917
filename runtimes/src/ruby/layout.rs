//! Where Ruby keeps things. `scripts/ruby-offsets` compiles this file alone, and checks it against each release.

/// `rb_execution_context_t`, which is a fiber's state.
pub mod context {
    pub const STACK: usize = 0;
    pub const STACK_WORDS: usize = 8;
    pub const FRAME: usize = 16;
    pub const TAG: usize = 24;
}

/// `rb_control_frame_t`.
pub mod frame {
    pub const PC: usize = 0;
    pub const ISEQ: usize = 16;
    pub const ENVIRONMENT: usize = 32;
}

/// `rb_iseq_t`, and from `KIND` on its `rb_iseq_constant_body`.
pub mod iseq {
    pub const BODY: usize = 16;
    pub const KIND: usize = 0;
    pub const CODE_WORDS: usize = 4;
    pub const CODE: usize = 8;
    pub const PATH: usize = 64;
    pub const LABEL: usize = 80;
    pub const FIRST_LINE: usize = 88;
}

/// `iseq_insn_info`.
pub mod lines {
    pub const ENTRIES: usize = 0;
    pub const COUNT: usize = 16;
    pub const INDEX: usize = 24;
    pub const ENTRY_SIZE: u64 = 12;
}

/// `rb_method_entry_t`, and from `CODE` on its `rb_method_definition_t`.
pub mod method {
    pub const DEFINITION: usize = 16;
    pub const OWNER: usize = 32;
    pub const CODE: usize = 8;
    pub const NAME: usize = 32;
    pub const SERIAL: usize = 40;
}

/// `st_table`.
pub mod table {
    pub const BOUND: u64 = 40;
    pub const ENTRIES: u64 = 48;
}

/// `rb_shape_t` in 3.2.
pub mod shape {
    pub const SIZE: usize = 32;
    pub const NAME: usize = 8;
    pub const NEXT_INDEX: usize = 16;
    pub const PARENT: usize = 28;
    /// In `rb_vm_t`.
    pub const LIST: u64 = 376;
}

/// What differs between minor versions.
pub struct Layout {
    pub frame_size: usize,
    /// These three are in `rb_iseq_constant_body`.
    pub lines: usize,
    pub parent_iseq: usize,
    pub local_iseq: usize,
    /// Before 3.2, all objects were of one size, and one that held its own contents had their length in its flags.
    pub has_fixed_slots: bool,
    pub singleton_flag: u64,
    pub classes: Classes,
}

/// Where a class has its path, and a singleton class its object.
pub enum Classes {
    /// As hidden instance variables, in an `st_table`.
    Table,
    /// As hidden instance variables, which the class's shape lists.
    Shape,
    Fields {
        path: u64,
        /// The lowest bit of this byte is clear for a path that is only temporary.
        is_permanent: u64,
        attached: u64,
    },
}

pub const RUBY_3_1: Layout = Layout {
    frame_size: 64,
    lines: 120,
    parent_iseq: 168,
    local_iseq: 176,
    has_fixed_slots: true,
    singleton_flag: 1 << 12,
    classes: Classes::Table,
};

pub const RUBY_3_2: Layout = Layout {
    lines: 112,
    parent_iseq: 160,
    local_iseq: 168,
    has_fixed_slots: false,
    classes: Classes::Shape,
    ..RUBY_3_1
};

pub const RUBY_3_3: Layout = Layout {
    frame_size: 56,
    classes: Classes::Fields {
        path: 152,
        is_permanent: 149,
        attached: 128,
    },
    ..RUBY_3_2
};

pub const RUBY_3_4: Layout = Layout {
    singleton_flag: 1 << 13,
    ..RUBY_3_3
};

pub const RUBY_4_0: Layout = Layout {
    parent_iseq: 168,
    local_iseq: 176,
    classes: Classes::Fields {
        path: 152,
        is_permanent: 149,
        attached: 136,
    },
    ..RUBY_3_4
};
