//! D's names, as DMD, GDC and LDC mangle them.

mod codes;
mod read;

pub(crate) use read::demangle;
