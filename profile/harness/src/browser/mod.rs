//! Uses headless Chromium and Firefox as a person would, and reads what they display.

mod hands;
mod session;
mod speedscope;

pub use self::session::{Browser, Engine, Theme};
