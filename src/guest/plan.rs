//! Checks what the user asked for, and turns it into the agent's job and the file server's options.

use std::ffi::CString;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use agent::protocol::{Account, Job, Root, Stdio, User, UserSpec};
use file_server::{Deterministic, Folder, Owner};
use images::Kernel;
use nix::sys::stat::{Mode, umask};
use nix::unistd::{self, Gid, Group, Uid, getgrouplist, gethostname};

use super::boot::DETERMINISTIC_EPOCH;
use super::drives::{guest_disks, root_device};
use super::hiding::Hidden;
use super::request::{PlanError, Request, RootChoice};
use super::{environment, terminal};
use crate::config::RunConfig;
use crate::units::nanos;

const USUAL_UMASK: Mode = Mode::S_IWGRP.union(Mode::S_IWOTH);

#[derive(Clone, Debug)]
pub struct Plan {
    pub job: Job,
    pub files: file_server::Options,
    /// A line for the user.
    pub notice: Option<String>,
}

impl Plan {
    pub fn of(config: &RunConfig, kernel: &Kernel) -> Result<Self, PlanError> {
        let measurement = &config.measurement;
        let mut plan = Self::new(Request {
            command: config.command.clone(),
            env: config.env.clone(),
            user: config.user.clone(),
            rw: config.rw.clone(),
            root: match &config.root {
                None => RootChoice::Host,
                Some(root) if root.is_dir() => RootChoice::Folder(root.clone()),
                Some(_) => RootChoice::Disk {
                    device: root_device(config),
                },
            },
            modules: kernel
                .modules
                .clone()
                .map(|folder| (kernel.release.clone(), folder)),
            deterministic: config.is_deterministic().then(|| Deterministic {
                wall_clock_ns: nanos(DETERMINISTIC_EPOCH),
                unlisted: measurement
                    .outputs
                    .iter()
                    .chain(&config.console)
                    .cloned()
                    .collect(),
                unlisted_magic: profile::MAGIC.to_vec(),
            }),
            capture: measurement.capture.is_some(),
        })?;
        plan.job.reports = measurement.reports.clone();
        plan.job.pmu = config.offers_pmu();
        plan.job.disks = guest_disks(config);
        plan.hide(&Hidden::of(config)?)?;
        Ok(plan)
    }

    fn hide(&mut self, hidden: &Hidden) -> Result<(), PlanError> {
        let writable = self.files.writable.iter().map(|folder| &*folder.host);
        let shared: Vec<_> = writable.chain(self.files.root.as_deref()).collect();
        let directory = (self.job.root == Root::Host).then_some(Path::new(&self.job.directory));
        hidden.check(&shared, directory)?;
        self.notice = hidden.notice(&shared);
        self.files.hidden = hidden.paths().map(Into::into).collect();
        Ok(())
    }

    fn new(request: Request) -> Result<Self, PlanError> {
        if request.command.is_empty() {
            return Err(PlanError::NoCommand);
        }
        let environment = environment::build(&request, &env::vars_os().collect())?;
        let writable = writable_folders(&request.rw)?;
        let (root, root_folder) = match request.root {
            RootChoice::Host => (Root::Host, Some("/".into())),
            RootChoice::Folder(path) => (Root::Folder, Some(existing_folder("--root", &path)?)),
            RootChoice::Disk { device } => (Root::Disk { device }, None),
        };
        let user = match request.user {
            None => User::Root,
            Some(spec) if root == Root::Host => User::Known(host_account(&spec)?),
            Some(spec) => User::Named(spec),
        };
        let owner = match &user {
            User::Known(account) => Owner {
                uid: account.uid,
                gid: account.gid,
            },
            User::Root | User::Named(_) => Owner::default(),
        };
        let deterministic = request.deterministic.is_some();
        let hostname = gethostname().ok().and_then(|name| name.into_string().ok());
        let like_the_caller = !deterministic && !request.capture;
        let job = Job {
            command: request.command,
            environment: environment.into_iter().collect(),
            directory: env::current_dir().map_err(PlanError::Directory)?.into(),
            user,
            umask: if deterministic {
                USUAL_UMASK
            } else {
                callers_umask()
            }
            .bits(),
            hostname: hostname
                .filter(|_| !deterministic)
                .unwrap_or_else(|| "localhost".into()),
            root,
            writable: writable
                .iter()
                .map(|folder| folder.guest.clone().into())
                .collect(),
            has_modules: request.modules.is_some(),
            follow_host_clock: !deterministic,
            stdio: if like_the_caller {
                terminal::stdio_like_the_callers()
            } else {
                Stdio::default()
            },
            ..Job::default()
        };
        let modules = (request.modules).map(|(release, host)| Folder {
            host,
            guest: Path::new("/lib/modules").join(release),
        });
        let files = file_server::Options {
            root: root_folder,
            writable,
            modules,
            hidden: Vec::new(),
            root_owner: owner,
            writable_owner: owner,
            deterministic: request.deterministic.map(with_redirections_unlisted),
        };
        Ok(Self {
            job,
            files,
            notice: None,
        })
    }
}

/// It can be read only by setting it. No other thread makes files yet.
fn callers_umask() -> Mode {
    let callers = umask(USUAL_UMASK);
    umask(callers);
    callers
}

/// A file that stdout or stderr is redirected to is one of the run's outputs too.
fn with_redirections_unlisted(mut deterministic: Deterministic) -> Deterministic {
    let targets = ["/proc/self/fd/1", "/proc/self/fd/2"]
        .into_iter()
        .flat_map(fs::canonicalize);
    deterministic
        .unlisted
        .extend(targets.filter(|target| target.is_file()));
    deterministic
}

fn existing_folder(option: &'static str, path: &Path) -> Result<PathBuf, PlanError> {
    let checked = fs::canonicalize(path).and_then(|real| {
        if real.is_dir() {
            Ok(real)
        } else {
            Err(io::ErrorKind::NotADirectory.into())
        }
    });
    checked.map_err(|cause| PlanError::Folder {
        option,
        path: path.to_owned(),
        cause,
    })
}

/// Without any that lies inside another, so that files can be renamed between the two.
fn writable_folders(paths: &[PathBuf]) -> Result<Vec<Folder>, PlanError> {
    let real = paths.iter().map(|path| existing_folder("--rw", path));
    let mut real = real.collect::<Result<Vec<_>, _>>()?;
    real.sort();
    real.dedup_by(|inner, outer| inner.starts_with(outer));
    if real.first().is_some_and(|path| path.parent().is_none()) {
        return Err(PlanError::WritableRoot);
    }
    Ok(real
        .into_iter()
        .map(|path| Folder {
            host: path.clone(),
            guest: path,
        })
        .collect())
}

/// Looks the user up here rather than in the guest, which cannot reach a directory service.
fn host_account(spec: &str) -> Result<Account, PlanError> {
    let UserSpec { user, group } = UserSpec::parse(spec);
    let unknown = |kind, database, name: &str| PlanError::Unknown {
        kind,
        database,
        name: name.into(),
    };
    let number = user.parse().ok();
    let entry = (unistd::User::from_name(user).ok().flatten())
        .or_else(|| unistd::User::from_uid(Uid::from_raw(number?)).ok()?);
    let mut account = match (entry, number) {
        (Some(entry), _) => {
            let name = CString::new(entry.name.as_str()).unwrap_or_default();
            let groups = getgrouplist(&name, entry.gid).unwrap_or_default();
            Account {
                uid: entry.uid.as_raw(),
                gid: entry.gid.as_raw(),
                groups: groups.into_iter().map(Gid::as_raw).collect(),
                name: entry.name,
                home: entry.dir.into(),
            }
        }
        (None, Some(uid)) => Account::unlisted(uid),
        (None, None) => return Err(unknown("user", "passwd", user)),
    };
    if let Some(group) = group {
        let named = Group::from_name(group)
            .ok()
            .flatten()
            .map(|entry| entry.gid.as_raw());
        account.gid = named
            .or(group.parse().ok())
            .ok_or_else(|| unknown("group", "group", group))?;
    }
    Ok(account)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plan(request: Request) -> Result<Plan, String> {
        Plan::new(Request {
            command: vec!["true".into()],
            ..request
        })
        .map_err(|e| e.to_string())
    }

    #[test]
    fn writable_folders_are_resolved_and_merged() {
        let scratch = tempfile::tempdir().unwrap();
        let top = scratch.path().canonicalize().unwrap();
        for folder in ["a/inner", "a b"] {
            fs::create_dir_all(top.join(folder)).unwrap();
        }
        std::os::unix::fs::symlink("a", top.join("link")).unwrap();
        let rw = ["a b", "a/inner", "link/", "a/../a"]
            .map(|path| top.join(path))
            .into();
        let job = plan(Request {
            rw,
            ..Request::default()
        })
        .unwrap()
        .job;
        assert_eq!(job.writable, [top.join("a"), top.join("a b")]);
    }

    #[test]
    fn a_writable_folder_must_be_one() {
        for (path, cause) in [
            ("/no/such/folder", "--rw /no/such/folder: No such file"),
            ("/etc/passwd", "--rw /etc/passwd: not a directory"),
            ("/etc/..", "--rw /: the root stays read-only"),
        ] {
            let error = plan(Request {
                rw: vec![path.into()],
                ..Request::default()
            })
            .unwrap_err();
            assert!(error.starts_with(cause), "{error}");
        }
    }

    #[test]
    fn users_go_by_name_or_number_with_an_optional_group() {
        let ids = |spec| host_account(spec).map(|account| (account.uid, account.gid, account.name));
        assert_eq!(ids("root").unwrap(), (0, 0, "root".into()));
        assert_eq!(ids("0:77").unwrap(), (0, 77, "root".into()));
        assert_eq!(ids("54321").unwrap(), (54321, 54321, "54321".into()));
        assert_eq!(ids("54321:root").unwrap(), (54321, 0, "54321".into()));
        assert!(
            ids("no-such")
                .unwrap_err()
                .to_string()
                .contains("no user \"no-such\"")
        );
        assert!(
            ids("root:no-such")
                .unwrap_err()
                .to_string()
                .contains("no group \"no-such\"")
        );
    }
}
