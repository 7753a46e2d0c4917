//! The bytes of a recording: checksummed chunks that hold tagged records.
//!
//! `docs/format.md` is the specification. Everything here is a promise, because every released
//! recording must open forever: add record kinds and trailing fields, never change existing ones.

pub(crate) mod chunk;
pub(crate) mod counts;
pub(crate) mod facts;
pub(crate) mod language;
pub(crate) mod record;
pub(crate) mod simulation;

/// The first bytes of every recording.
pub const MAGIC: [u8; 8] = *b"\x89VMPROF\n";

/// The newest format version that this build reads, and the one that it writes.
pub const FORMAT_VERSION: u32 = 1;

/// The most frames that one stack may have.
pub const MAX_DEPTH: usize = 1 << 16;

/// Longer names, paths, notes and command lines are cut to this many bytes.
pub(crate) const MAX_TEXT: usize = 1 << 16;

/// The most bytes of one function that are kept for `annotate`.
pub(crate) const MAX_CODE: usize = 1 << 20;

pub(crate) const MAX_BUILD_ID: usize = 64;
pub(crate) const MAX_SEGMENTS: usize = 64;

/// The most functions that one address may be inlined through.
pub(crate) const MAX_INLINE_DEPTH: usize = 128;
