//! Flame graphs as SVG, which show without their script and are searched and zoomed with it.

mod colors;
mod draw;
mod tree;

pub(crate) use self::colors::{Color, Paint};
pub(crate) use self::draw::{Graph, Look};
pub(crate) use self::tree::{Amount, CallTree, Node};
