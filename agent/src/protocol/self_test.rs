//! What the host knows in advance of the self-test's workloads.

/// The agent runs them when it is started under this name.
pub const COMMAND: &str = "vmprof-self-test";
/// How many frames of `one_quarter` lie above `spin`.
pub const DEPTH: usize = 100;
/// Of the workload `count`. Each is two instructions.
pub const COUNTED_STEPS: u64 = 200_000_000;
