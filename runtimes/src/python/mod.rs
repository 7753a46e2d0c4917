//! CPython.

use serde::{Deserialize, Serialize};

use crate::elf::Elf;
use crate::reader::{NativeStack, Reader, Recognised};
use crate::walk::Walk;

pub(crate) const SIGN: &str = "_PyEval_EvalFrameDefault";
pub(crate) const VERSIONS: &str = "CPython 3.8 to 3.14";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Description {}

pub(crate) fn recognise(_elf: &Elf) -> Recognised<Description> {
    Recognised {
        name: "CPython".into(),
        description: None,
    }
}

pub(crate) struct Interpreter {}

impl Interpreter {
    pub fn new(_description: &Description, _bias: u64) -> Self {
        Self {}
    }
}

impl Reader for Interpreter {
    fn finish(&mut self, _walk: &mut Walk, _native: &NativeStack) {}
}
