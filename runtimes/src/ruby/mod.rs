//! Ruby.

use serde::{Deserialize, Serialize};

use crate::elf::Elf;
use crate::reader::{NativeStack, Reader, Recognised};
use crate::walk::Walk;

pub(crate) const SIGN: &str = "ruby_version";
pub(crate) const VERSIONS: &str = "Ruby 3.1 and later";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Description {}

pub(crate) fn recognise(_elf: &Elf) -> Recognised<Description> {
    Recognised {
        name: "Ruby".into(),
        description: None,
    }
}

pub(crate) struct Vm {}

impl Vm {
    pub fn new(_description: &Description, _bias: u64) -> Self {
        Self {}
    }
}

impl Reader for Vm {
    fn finish(&mut self, _walk: &mut Walk, _native: &NativeStack) {}
}
