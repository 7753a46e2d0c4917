//! A simulated PMU: models of caches and of branch prediction, and the counts that they give.
//!
//! An emulator tells a [`Simulator`] of each [`Block`] of code and each access to memory. Whoever
//! wants counts, or a stop at one event, uses the [`Board`]. `plugin/` is the emulator's side for QEMU.

#![forbid(unsafe_code)]

mod block;
mod board;
mod cache;
mod culprit;
mod emulator;
mod event;
mod geometry;
mod meter;
mod predictor;
mod setup;
mod simulation;
mod threads;
mod timesheet;
mod vcpu;

pub use block::{Block, Ending, Instruction};
pub use board::{Alarm, Board, Panel};
pub use culprit::{Culprit, Transfer};
pub use emulator::{Access, Emulator};
pub use event::{COSTS, Costs, Event, Mode, Models, Modes};
pub use geometry::{BadShape, Geometry, LINE_BYTES, Shape};
pub use setup::Setup;
pub use simulation::Simulator;
pub use threads::{Place, Request, Step};
pub use timesheet::{Entry, Scheduler, Timesheet};
