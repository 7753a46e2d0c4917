//! Starts the command as a shell would.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io::{self, PipeWriter, Read};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::{env, process};

use agent::protocol::{Account, FAILURE, Job, Root, STANDARD_PATH};
use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::sys::signal::SigSet;
use nix::sys::stat::{Mode, umask};
use nix::unistd::{
    AccessFlags, ForkResult, Gid, Pid, access, dup2_stderr, dup2_stdin, dup2_stdout, fork, setgid,
    setgroups, setsid, setuid,
};

use crate::mounts::AGENT_DIR;
use crate::streams::CommandEnds;

const NOT_EXECUTABLE: i32 = 126;
const NOT_FOUND: i32 = 127;

/// The command's process, which executes nothing until this is dropped.
pub struct Held {
    pub pid: Pid,
    _gate: PipeWriter,
}

/// Forks the command's process. It leads a session, and so a process group, of its own.
pub fn spawn(job: &Job, account: Option<&Account>, ends: CommandEnds) -> Result<Held> {
    let (mut gate, gate_writer) = io::pipe()?;
    let (mut ready, ready_writer) = io::pipe()?;
    // SAFETY: the agent has a single thread, so the child may do all that the parent could.
    if let ForkResult::Parent { child } = unsafe { fork() }.context("cannot fork the command")? {
        drop(ready_writer);
        ready.read_to_end(&mut Vec::new())?;
        return Ok(Held {
            pid: child,
            _gate: gate_writer,
        });
    }
    drop(gate_writer);
    let prepared = become_the_command(job, account, ends);
    drop(ready_writer);
    gate.read_to_end(&mut Vec::new()).ok();
    let (status, message) = match prepared {
        Ok(()) => execute(&job.command, &environment(job, account)),
        Err(error) => (
            FAILURE.into(),
            format!("cannot start the command: {error:#}"),
        ),
    };
    eprintln!("vmprof: {message}");
    process::exit(status)
}

fn become_the_command(job: &Job, account: Option<&Account>, ends: CommandEnds) -> Result<()> {
    let CommandEnds([stdin, stdout, stderr]) = ends;
    dup2_stdin(stdin)?;
    dup2_stdout(stdout)?;
    dup2_stderr(stderr)?;
    setsid()?;
    umask(Mode::from_bits_truncate(job.umask));
    if job
        .stdio
        .terminal
        .is_some_and(|terminal| terminal.interactive)
    {
        // SAFETY: TIOCSCTTY takes an integer and touches no memory.
        Errno::result(unsafe { libc::ioctl(libc::STDIN_FILENO, libc::TIOCSCTTY, 0) })?;
    }
    // Before root is given up, as with sudo: the user may not be allowed into the folder.
    if let Err(error) = env::set_current_dir(&job.directory)
        && job.root == Root::Host
    {
        eprintln!(
            "vmprof: starting in /, since the guest cannot enter {:?}: {error}",
            job.directory
        );
    }
    if let Some(account) = account {
        setgroups(
            &account
                .groups
                .iter()
                .map(|&gid| Gid::from_raw(gid))
                .collect::<Vec<_>>(),
        )?;
        setgid(account.gid.into())?;
        setuid(account.uid.into())?;
    }
    Ok(SigSet::empty().thread_set_mask()?)
}

fn environment(job: &Job, account: Option<&Account>) -> BTreeMap<OsString, OsString> {
    let mut variables: BTreeMap<_, _> = job.environment.iter().cloned().collect();
    if let Some(Account { name, home, .. }) = account {
        for (variable, value) in [
            ("HOME", home.as_os_str()),
            ("LOGNAME", name.as_ref()),
            ("USER", name.as_ref()),
        ] {
            variables
                .entry(variable.into())
                .or_insert_with(|| value.to_owned());
        }
    }
    let path = variables
        .entry("PATH".into())
        .or_insert_with(|| STANDARD_PATH.into());
    if !env::split_paths(path).any(|folder| folder == Path::new("/usr/bin")) {
        path.push(format!(":{AGENT_DIR}"));
    }
    if let Ok(directory) = env::current_dir()
        && directory != Path::new(&job.directory)
    {
        variables.insert("PWD".into(), directory.into());
    }
    variables
}

/// Returns only on failure, with the exit status and what to say.
fn execute(command: &[OsString], variables: &BTreeMap<OsString, OsString>) -> (i32, String) {
    let (name, arguments) = command
        .split_first()
        .expect("the host refuses an empty command");
    let shown = name.to_string_lossy().escape_debug().to_string();
    let Some(program) = find_program(name, &variables[OsStr::new("PATH")]) else {
        return (NOT_FOUND, format!("{shown}: command not found"));
    };
    let error = process::Command::new(&program)
        .arg0(name)
        .args(arguments)
        .env_clear()
        .envs(variables)
        .exec();
    match error.raw_os_error().map_or(Errno::EINVAL, Errno::from_raw) {
        Errno::ENOENT if program.exists() => (
            NOT_FOUND,
            format!("{shown}: its interpreter or dynamic loader is not in the guest"),
        ),
        Errno::ENOENT => (NOT_FOUND, format!("{shown}: {}", Errno::ENOENT.desc())),
        _ if program.is_dir() => (NOT_EXECUTABLE, format!("{shown}: {}", Errno::EISDIR.desc())),
        errno => (NOT_EXECUTABLE, format!("{shown}: {}", errno.desc())),
    }
}

/// Unlike `execvp`, this does not take a folder that cannot be searched for a program that cannot
/// be executed.
fn find_program(name: &OsStr, path: &OsStr) -> Option<PathBuf> {
    if name.as_encoded_bytes().contains(&b'/') {
        return Some(name.into());
    }
    // The dot stands for an empty entry, and is replaced by any absolute one.
    let files = || {
        let candidates =
            env::split_paths(path).map(|folder| Path::new(".").join(folder).join(name));
        candidates.filter(|candidate| candidate.is_file())
    };
    files()
        .find(|file| access(file, AccessFlags::X_OK).is_ok())
        .or_else(|| files().next())
}

/// A wait status as a shell reports it.
pub fn shell_status(wait_status: i32) -> u8 {
    let status = if libc::WIFSIGNALED(wait_status) {
        128 + libc::WTERMSIG(wait_status)
    } else {
        libc::WEXITSTATUS(wait_status)
    };
    u8::try_from(status).unwrap_or(u8::MAX)
}
