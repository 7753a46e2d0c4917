//! The last words of an engine that its seccomp filter has stopped.

use std::fmt;
use std::io::Write;

use syscalls::x86_64::Sysno;

const OPENING: &str = "forbidden system call ";

/// It travels on the engine's stderr, since a signal's handler cannot make a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub struct Violation(pub i32);

impl Violation {
    /// It allocates nothing.
    pub fn line(self, buffer: &mut [u8; 64]) -> &[u8] {
        let mut rest = &mut buffer[..];
        let _ = writeln!(rest, "{OPENING}{}", self.0);
        let unused = rest.len();
        &buffer[..buffer.len() - unused]
    }

    pub fn found_in(log: &str) -> Option<Self> {
        let number = log.split_once(OPENING)?.1.split_whitespace().next()?;
        number.parse().ok().map(Self)
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let call = usize::try_from(self.0).ok().and_then(Sysno::new);
        let name = call.map_or_else(|| self.0.to_string(), |it| it.name().into());
        write!(
            f,
            "the engine was stopped at the system call {name}, which its sandbox forbids; \
             this is a fault in vmprof or an attack on it, and --no-sandbox would allow the call"
        )
    }
}
