//! The reader against real runtimes, and against captures of them.
