//! What the tests, benchmarks and fuzz targets of `profile` share.

pub mod browser;
pub mod builder;
pub mod every_view;
pub mod framing;
pub mod scripts;
pub mod stripped;
