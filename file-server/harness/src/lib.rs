//! A guest without a VM, for the file server's tests and its fuzz target.

mod faulty;
mod guest;
mod honest;
mod watched;

pub use faulty::play;
pub use guest::{Guest, Host, SECRET, parse, text};
