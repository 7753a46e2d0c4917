//! What the tests, benchmarks and fuzz targets share: scripts whose profile is known, real runtimes sampled
//! on the host, and captures of their memory.

pub mod capture;
pub mod hostile;
pub mod installed;
pub mod known;
pub mod live;
pub mod stack;
