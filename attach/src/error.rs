//! Why a process cannot be attached to. Each message reads on from "cannot attach to PID: ".

use std::io;

use procfs::ProcError;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("there is no such process; `vmprof attach` lists the running VMs")]
    NoProcess,
    #[error(
        "you may not trace that process; run vmprof as root, or give it CAP_SYS_PTRACE and \
         CAP_DAC_READ_SEARCH"
    )]
    NoRights,
    #[error("process {0} is tracing it already; end that debugger or tracer first")]
    Traced(i32),
    #[error(
        "it has no KVM vCPU, so it is no VM or only an emulated one; `vmprof attach` lists the running VMs"
    )]
    NotAVm,
    #[error("it runs more than one VM, and vmprof can only tell them apart by their processes")]
    SeveralVms,
    #[error("it has {0} vCPUs, and vmprof can sample at most 255")]
    TooManyVcpus(usize),
    #[error(
        "the guest's memory is encrypted or private (the VMM has {0} open), so no host can read it; \
         profile from inside that guest"
    )]
    Encrypted(&'static str),
    #[error("none of its vCPUs is running; resume the VM if it is paused")]
    Paused,
    #[error("the guest is not running a 64-bit kernel; if it is still booting, try again soon")]
    NotBooted,
    #[error(
        "the guest's page tables are nowhere in the VMM's memory; that memory may be encrypted or \
         compressed, or the guest may still be booting"
    )]
    NoMemory,
    #[error("the guest's page tables map no Linux kernel; if it is still booting, try again soon")]
    NotLinux,
    #[error("this host's kernel lacks {0}; attaching needs Linux 5.9 or later")]
    OldHost(&'static str),
    #[error(transparent)]
    Io(io::Error),
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        match error.raw_os_error() {
            Some(libc::EPERM | libc::EACCES) => Self::NoRights,
            Some(libc::ESRCH | libc::ENOENT) => Self::NoProcess,
            _ => Self::Io(error),
        }
    }
}

impl From<nix::Error> for Error {
    fn from(error: nix::Error) -> Self {
        io::Error::from(error).into()
    }
}

impl From<ProcError> for Error {
    fn from(error: ProcError) -> Self {
        match error {
            ProcError::PermissionDenied(_) => Self::NoRights,
            ProcError::NotFound(_) => Self::NoProcess,
            ProcError::Io(error, _) => error.into(),
            other => Self::Io(io::Error::other(other)),
        }
    }
}
