//! V8.

use serde::{Deserialize, Serialize};

use crate::elf::Elf;
use crate::reader::{NativeStack, Reader, Recognised};
use crate::walk::Walk;

pub(crate) const SIGN: &str = "v8dbg_SmiTag";
pub(crate) const VERSIONS: &str = "Node.js 20 and later";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Description {}

pub(crate) fn recognise(_elf: &Elf) -> Recognised<Description> {
    Recognised {
        name: "V8".into(),
        description: None,
    }
}

pub(crate) struct Engine {}

impl Engine {
    pub fn new(_description: &Description, _bias: u64) -> Self {
        Self {}
    }
}

impl Reader for Engine {
    fn finish(&mut self, _walk: &mut Walk, _native: &NativeStack) {}
}
