//! The caller's terminal: whether the command should have one, its size, and raw mode.

use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, AsRawFd};
use std::thread;

use agent::protocol::{Stdio, Terminal, ToAgent, WindowSize};
use nix::sys::stat::fstat;
use nix::sys::termios::{
    _POSIX_VDISABLE, LocalFlags, SetArg, SpecialCharacterIndices, Termios, cfmakeraw, tcgetattr,
    tcsetattr,
};
use nix::unistd::{getpgrp, tcgetpgrp};
use signal_hook::iterator::{Handle, Signals};

use super::outbox::Outbox;

/// The streams that make the command see what it would see if the caller ran it directly.
pub fn stdio_like_the_callers() -> Stdio {
    let interactive = io::stdin().is_terminal() && !in_background();
    Stdio {
        terminal: io::stdout().is_terminal().then(|| Terminal {
            size: window_size(),
            interactive,
        }),
        stderr_joins_stdout: same_file(io::stdout(), io::stderr()),
    }
}

fn same_file(one: impl AsFd, other: impl AsFd) -> bool {
    match (fstat(one), fstat(other)) {
        (Ok(one), Ok(other)) => (one.st_dev, one.st_ino) == (other.st_dev, other.st_ino),
        _ => false,
    }
}

/// Whether stdin is our controlling terminal and another job has it.
pub fn in_background() -> bool {
    tcgetpgrp(io::stdin()).is_ok_and(|foreground| foreground != getpgrp())
}

fn window_size() -> WindowSize {
    let mut size = libc::winsize {
        ws_row: 0,
        ws_col: 0,
        ws_xpixel: 0,
        ws_ypixel: 0,
    };
    // SAFETY: TIOCGWINSZ writes one `winsize`. If it fails the size stays 0, which means unknown.
    unsafe { libc::ioctl(io::stdout().as_raw_fd(), libc::TIOCGWINSZ, &raw mut size) };
    WindowSize {
        rows: size.ws_row,
        columns: size.ws_col,
    }
}

/// While this lives, keys go to the guest's terminal uninterpreted.
pub struct RawMode {
    original: Termios,
}

impl RawMode {
    pub fn enter() -> io::Result<Self> {
        let original = tcgetattr(io::stdin())?;
        let mut raw = original.clone();
        cfmakeraw(&mut raw);
        // Ctrl-\ alone still signals vmprof: it is the way out of a guest that has hung.
        raw.local_flags |= LocalFlags::ISIG;
        for key in [
            SpecialCharacterIndices::VINTR,
            SpecialCharacterIndices::VSUSP,
        ] {
            raw.control_chars[key as usize] = _POSIX_VDISABLE;
        }
        tcsetattr(io::stdin(), SetArg::TCSANOW, &raw)?;
        Ok(Self { original })
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        // This fails only if the terminal has gone.
        tcsetattr(io::stdin(), SetArg::TCSANOW, &self.original).ok();
    }
}

/// While this lives, the guest's terminal follows the size of the caller's.
pub struct ResizeWatch(Handle);

impl ResizeWatch {
    pub(super) fn start(outbox: Outbox) -> io::Result<Self> {
        let mut signals = Signals::new([libc::SIGWINCH])?;
        let handle = signals.handle();
        // The window may have changed since the plan was made, while a kernel was fetched.
        outbox.post(ToAgent::Resize(window_size()));
        thread::Builder::new()
            .name("resize".into())
            .spawn(move || {
                signals
                    .forever()
                    .for_each(|_| outbox.post(ToAgent::Resize(window_size())));
            })?;
        Ok(Self(handle))
    }
}

impl Drop for ResizeWatch {
    fn drop(&mut self) {
        self.0.close();
    }
}
