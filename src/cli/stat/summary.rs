//! What was counted, for either way of writing it.

use super::column::Column;
use super::counts::{Counts, Interval};
use super::processes::Process;

/// All that is printed at the end.
pub(super) struct Summary<'a> {
    pub command: &'a [std::ffi::OsString],
    pub per_cpu: bool,
    pub per_process: bool,
    pub has_intervals: bool,
    pub columns: &'a [Column],
    pub host: profile::Host,
    pub clock: profile::Clock,
    pub simulation: Option<&'a profile::Simulation>,
    pub kernel: &'a str,
    pub exit_status: u8,
    pub elapsed_ns: u64,
    pub cpus: Vec<Counts>,
    /// For each of the first columns, the least share of the time for which it had a host counter.
    pub coverage: Vec<f64>,
    pub intervals: Vec<Interval>,
    pub processes: Vec<Process>,
}
