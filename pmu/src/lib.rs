//! Counters: the register models a guest sees, what feeds them, and when the next overflow is due.

pub mod event;
