//! What the user has asked of the command's surroundings, and why it may be refused.

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;

use file_server::Deterministic;

#[derive(Debug, thiserror::Error)]
pub enum PlanError {
    #[error("no command to run: put one after `--`")]
    NoCommand,
    #[error("--env {0:?}: write NAME=VALUE, or the name of a variable that is set")]
    Variable(OsString),
    #[error("{option} {}: {cause}; name a folder that exists", .path.display())]
    Folder {
        option: &'static str,
        path: PathBuf,
        cause: io::Error,
    },
    #[error("{option} {}: {cause}; name a file or folder that exists", .path.display())]
    Path {
        option: &'static str,
        path: PathBuf,
        cause: io::Error,
    },
    #[error("--hide {}: that folder is shared with the guest; hide what is in it", .0.display())]
    SharedAndHidden(PathBuf),
    #[error(
        "the command starts in the current directory, and {} is hidden; start elsewhere, or share it with `--rw .`",
        .0.display()
    )]
    HiddenDirectory(PathBuf),
    #[error("--unhide {}: all of {} is hidden; name that, unless --hide does", .path.display(), .hidden.display())]
    StillHidden { path: PathBuf, hidden: PathBuf },
    #[error("--rw /: the root stays read-only; name the folders that the command writes to")]
    WritableRoot,
    #[error("--user: there is no {kind} {name:?} on this host; `getent {database}` lists them")]
    Unknown {
        kind: &'static str,
        database: &'static str,
        name: String,
    },
    #[error("cannot find the current directory: {0}; change to one that exists")]
    Directory(io::Error),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum RootChoice {
    #[default]
    Host,
    Folder(PathBuf),
    /// The guest's name for the disk that holds the image, such as `/dev/vda`.
    Disk {
        device: String,
    },
}

/// The command line's values.
#[derive(Clone, Debug, Default)]
pub struct Request {
    pub command: Vec<OsString>,
    /// Each is `NAME=VALUE`, or `NAME` for the caller's value.
    pub env: Vec<OsString>,
    /// `USER[:GROUP]`, by name or number.
    pub user: Option<String>,
    pub rw: Vec<PathBuf>,
    pub root: RootChoice,
    /// The kernel's release, and the folder of its modules.
    pub modules: Option<(String, PathBuf)>,
    pub deterministic: Option<Deterministic>,
    /// The output will be captured, so the command gets no terminal.
    pub capture: bool,
}
