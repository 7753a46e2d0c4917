//! The file server, driven by the requests of an honest and of a faulty guest.

mod confinement;
mod deterministic;
mod hiding;
mod sharing;
