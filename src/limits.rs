//! The caller's limits on open files and on the size of a file.

use std::io;
use std::sync::Arc;

use indicatif::HumanBytes;
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit, setrlimit};
use signal_hook::consts::SIGXFSZ;

pub fn make_the_most_of() -> io::Result<()> {
    // Each of the guest's programs stays open until its symbols have been read.
    let (_, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    // The usual limit still serves all but the largest runs.
    let _ = setrlimit(Resource::RLIMIT_NOFILE, hard, hard);
    // A write past the limit on file sizes should fail, as it does on a full disk.
    signal_hook::flag::register(SIGXFSZ, Arc::default()).map(drop)
}

/// The fix for a message that tells of reaching a limit. It goes by the text, since that may be a
/// child's, or all that is left of an error.
pub fn advice(message: &str) -> Option<String> {
    let reached = |resource, symptom: &str| {
        let (limit, _) = getrlimit(resource).ok()?;
        (limit != RLIM_INFINITY && message.contains(symptom)).then_some(limit)
    };
    let open_files = reached(Resource::RLIMIT_NOFILE, "Too many open files")
        .map(|limit| format!("vmprof may open {limit} files, so raise `ulimit -n`"));
    open_files.or_else(|| {
        let limit = HumanBytes(reached(Resource::RLIMIT_FSIZE, "File too large")?);
        Some(format!(
            "no file of vmprof's may exceed {limit}, even in memory, so raise `ulimit -f`"
        ))
    })
}

/// `message`, and after it any [`advice`].
pub fn explained(message: String) -> String {
    match advice(&message) {
        Some(advice) => format!("{message}; {advice}"),
        None => message,
    }
}
