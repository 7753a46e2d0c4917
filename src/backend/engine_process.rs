//! The engine on this machine: this program again, as `vmprof-engine VCPUS DESCRIPTOR...`.
//!
//! Its stdin is the network's bell, and its stderr a pipe that is read once it has gone.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode, Stdio};
use std::{env, io};

use nix::sys::signal::{SigHandler, Signal, signal};
use protocol::socket::Sockets;
use protocol::{Link, TiedChild};

const NAME: &str = "vmprof-engine";

/// Returns the front end's ends of the sockets too.
pub fn spawn(
    vcpus: u8,
    sockets: usize,
    bell: Option<BorrowedFd>,
) -> io::Result<(TiedChild, Vec<UnixStream>)> {
    let pairs = (0..sockets).map(|_| UnixStream::pair());
    let (ours, engines): (Vec<_>, Vec<_>) = pairs.collect::<io::Result<_>>()?;
    let inherited: Vec<_> = engines.iter().map(AsRawFd::as_raw_fd).collect();
    let bell = bell.map(|it| it.try_clone_to_owned()).transpose()?;
    let mut command = Command::new("/proc/self/exe");
    command
        .arg0(NAME)
        .arg(vcpus.to_string())
        .args(inherited.iter().map(RawFd::to_string))
        // It needs no secret, and a preloaded library or a backtrace would make forbidden calls.
        .env_clear()
        .envs(env::vars_os().filter(|(name, _)| name == "LD_LIBRARY_PATH"))
        .stdin(bell.map_or_else(Stdio::null, Stdio::from))
        .stdout(Stdio::null())
        .stderr(Stdio::piped());
    // It stays in our process group, so that Ctrl-Z stops the guest. These are ours to act on.
    let ignore_signals = || {
        for ignored in [
            Signal::SIGINT,
            Signal::SIGTERM,
            Signal::SIGHUP,
            Signal::SIGQUIT,
        ] {
            // SAFETY: no handler is installed.
            unsafe { signal(ignored, SigHandler::SigIgn) }?;
        }
        Ok(())
    };
    // SAFETY: the closure makes only async-signal-safe system calls.
    unsafe { command.pre_exec(ignore_signals) };
    Ok((TiedChild::spawn(&mut command, inherited)?, ours))
}

pub fn is_engine_process() -> bool {
    env::args_os().next().is_some_and(|name| name == NAME)
}

pub fn engine_main() -> ExitCode {
    let mut words = env::args().skip(1);
    let vcpus = words.next().and_then(|word| word.parse().ok());
    let descriptors: Option<Vec<RawFd>> = words.map(|word| word.parse().ok()).collect();
    let (Some(vcpus), Some(descriptors @ [_, ..])) = (vcpus, descriptors.as_deref()) else {
        eprintln!("{NAME} is started by vmprof alone");
        return ExitCode::FAILURE;
    };
    // Otherwise `ps` would call it "exe".
    let _ = nix::sys::prctl::set_name(c"vmprof-engine");
    // SAFETY: `spawn` names each of them once, and nothing else here knows of them.
    let sockets = (descriptors.iter()).map(|&socket| unsafe { UnixStream::from_raw_fd(socket) });
    let link = Link::new(sockets.collect::<Sockets>());
    let open_bell = || Ok(io::stdin().as_fd().try_clone_to_owned()?.into());
    engine::run(
        link,
        emulated_host::adaptations_to_this_cpu(vcpus),
        open_bell,
    );
    ExitCode::SUCCESS
}
