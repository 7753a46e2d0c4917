//! The flame graphs' colours.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

use crate::format::language::Language;
use crate::read::Symbol;

/// Hue, saturation and lightness.
#[derive(Clone, Copy)]
pub(crate) struct Color(u16, u8, f64);

impl Color {
    pub const NEUTRAL: Self = Self(40, 18, 79.0);
    pub const WAITING: Self = Self(216, 12, 70.0);

    /// Red for growth and blue for shrinkage, at their deepest for 1 and -1.
    pub fn of_change(change: f64) -> Self {
        let hue = if change > 0.0 { 4 } else { 214 };
        Self(hue, 85, 84.0 - 22.0 * change.abs().sqrt())
    }
}

impl std::fmt::Display for Color {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        // Not every program that shows SVG knows hsl().
        let (saturation, lightness) = (f64::from(self.1) / 100.0, self.2 / 100.0);
        let reach = saturation * lightness.min(1.0 - lightness);
        let [r, g, b] = [0.0, 8.0, 4.0].map(|turn| {
            let sector = (turn + f64::from(self.0) / 30.0) % 12.0;
            255.0 * (lightness - reach * (sector - 3.0).min(9.0 - sector).clamp(-1.0, 1.0))
        });
        write!(f, "rgb({r:.0},{g:.0},{b:.0})")
    }
}

/// What a box stands for, as far as its colour goes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Paint {
    /// A thread, or the whole.
    Group,
    Native,
    Kernel,
    Script(Language),
    /// Any function of what ended a sleep.
    Waker,
}

impl Paint {
    pub fn of(symbol: &Symbol) -> Self {
        match symbol.language() {
            Some(language) => Self::Script(language),
            None if symbol.kernel => Self::Kernel,
            None => Self::Native,
        }
    }

    /// It varies with the name, so that neighbours differ.
    pub fn color(self, name: &str) -> Color {
        let (hue, saturation) = match self {
            Self::Group => return Color::NEUTRAL,
            Self::Native => (26, 88),
            Self::Waker => (172, 55),
            Self::Kernel => (209, 85),
            Self::Script(Language::Python) => (124, 50),
            Self::Script(Language::Java) => (260, 75),
            Self::Script(Language::JavaScript) => (53, 80),
            Self::Script(Language::Ruby) => (350, 85),
        };
        let shade = FxBuildHasher.hash_one(name).to_le_bytes()[3] % 10;
        Color(hue, saturation, f64::from(68 + shade))
    }
}
