//! Runs apt without root, on the system's package lists or on private ones.

use std::fs;
use std::io::{self, Read, Seek};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use indicatif::ProgressBar;
use nix::sys::{prctl, signal::Signal};

use crate::error::{During, Error};
use crate::package::{Catalogue, Package};
use crate::repository::Repository;

const POLL: Duration = Duration::from_millis(5);

#[derive(Clone)]
pub(crate) struct Apt {
    /// A configuration file that replaces the system's sources and lists.
    private: Option<PathBuf>,
}

impl Apt {
    /// `None` where apt is not installed.
    pub(crate) fn system() -> Option<Self> {
        let path = std::env::var_os("PATH")?;
        let is_installed = |name| std::env::split_paths(&path).any(|dir| dir.join(name).is_file());
        let has_tools = ["apt-get", "apt-cache", "dpkg-deb"].map(is_installed) == [true; 3];
        has_tools.then_some(Self { private: None })
    }

    /// An apt that knows only `sources`, with fresh lists kept in `dir`. The rest of the system's
    /// configuration, such as its proxy, still holds.
    pub(crate) fn with_sources(sources: &str, dir: &Path) -> Result<Self, Error> {
        let at = dir.display();
        let settings = format!(
            "Dir::Etc::SourceList \"{at}/sources.list\";\n\
             Dir::Etc::SourceParts \"{at}/empty\";\n\
             Dir::Etc::Preferences \"{at}/preferences\";\n\
             Dir::Etc::PreferencesParts \"{at}/empty\";\n\
             Dir::State::Lists \"{at}/lists\";\n\
             Dir::State::Status \"/dev/null\";\n\
             Dir::Cache \"{at}/cache\";\n\
             Acquire::Languages \"none\";\n\
             #clear APT::Update::Pre-Invoke;\n\
             #clear APT::Update::Post-Invoke;\n\
             #clear APT::Update::Post-Invoke-Success;\n"
        );
        let config = dir.join("apt.conf");
        ["empty", "lists/partial", "cache/archives/partial"]
            .iter()
            .try_for_each(|folder| fs::create_dir_all(dir.join(folder)))
            .and_then(|()| fs::write(dir.join("sources.list"), sources))
            .and_then(|()| fs::write(&config, settings))
            .writing_cache(dir)?;
        let apt = Self {
            private: Some(config),
        };
        let spinner = ProgressBar::new_spinner().with_message("vmprof: reading package lists");
        let update = ["update", "-o", "APT::Update::Error-Mode=any"];
        let updated = apt.run("apt-get", &update, dir, || spinner.tick());
        spinner.finish_and_clear();
        updated.map(|_| apt)
    }

    /// The suite and address of each configured source.
    pub(crate) fn sources(&self) -> Result<Vec<(String, String)>, Error> {
        let format = "$(RELEASE) $(REPO_URI)";
        let query = ["indextargets", "--no-release-info", "--format", format];
        let text = self.run("apt-get", &query, Path::new("/"), || ())?;
        let pairs = text.lines().filter_map(|line| line.split_once(' '));
        Ok(pairs.map(|(a, b)| (a.to_owned(), b.to_owned())).collect())
    }

    fn run(
        &self,
        program: &'static str,
        args: &[&str],
        dir: &Path,
        mut while_waiting: impl FnMut(),
    ) -> Result<String, Error> {
        let mut command = Command::new(program);
        if program != "dpkg-deb" {
            // Left to itself, apt run by root switches to a user that cannot write to our cache.
            command.args(["-o", "APT::Sandbox::User=root", "-o", "Acquire::Retries=2"]);
            if let Some(config) = &self.private {
                command.arg("-c").arg(config);
            }
        }
        command.args(args).current_dir(dir).env("LC_ALL", "C");
        // SAFETY: std has no safe way to make a child die with us. prctl is async-signal-safe and
        // the closure touches no memory.
        unsafe { command.pre_exec(|| Ok(prctl::set_pdeathsig(Signal::SIGKILL)?)) };

        let mut finish = || -> io::Result<_> {
            let (mut out, mut err) = (scratch_file()?, scratch_file()?);
            command.stdin(Stdio::null());
            command.stdout(out.try_clone()?).stderr(err.try_clone()?);
            let mut child = command.spawn()?;
            loop {
                if let Some(status) = child.try_wait()? {
                    let text = read_back(if status.success() { &mut out } else { &mut err })?;
                    return Ok((status, text));
                }
                while_waiting();
                std::thread::sleep(POLL);
            }
        };
        let (status, text) = finish().during("run", Path::new(program))?;
        if status.success() {
            return Ok(text);
        }
        let first_error = text.lines().find_map(|line| line.strip_prefix("E: "));
        let message = first_error.or(text.lines().next()).map(str::to_owned);
        Err(Error::Apt {
            program,
            message: message.unwrap_or_else(|| status.to_string()),
        })
    }
}

impl Repository for Apt {
    fn catalogue(&self) -> Result<Catalogue, Error> {
        let pattern = "^linux-(image|binary|modules|base)-[0-9]";
        let search = ["search", "--names-only", "--full", pattern];
        let records = self.run("apt-cache", &search, Path::new("/"), || ())?;
        Ok(Catalogue::parse(&records))
    }

    /// Only private lists, which count nothing as installed, give them all.
    fn with_dependencies(&self, package: &str) -> Result<Vec<Package>, Error> {
        let query = [
            "install",
            "-qq",
            "--no-install-recommends",
            "--print-uris",
            package,
        ];
        let text = self.run("apt-get", &query, Path::new("/"), || ())?;
        let parse = |line: &str| {
            let mut words = line.split(' ').skip(1);
            let (name, _) = words.next()?.split_once('_')?;
            Some(Package {
                size: words.next()?.parse().ok()?,
                ..Package::named(name)
            })
        };
        Ok(text.lines().filter_map(parse).collect())
    }

    fn unpack(
        &self,
        packages: &[Package],
        root: &Path,
        progress: &ProgressBar,
    ) -> Result<(), Error> {
        let downloads = root.with_extension("debs");
        fs::create_dir_all(&downloads).writing_cache(&downloads)?;
        let files = || fs::read_dir(&downloads).into_iter().flatten().flatten();
        let pinned = |package: &Package| match &*package.version {
            "" => package.name.clone(),
            version => format!("{}={version}", package.name),
        };
        let packages: Vec<_> = packages.iter().map(pinned).collect();
        let mut download = vec!["download"];
        download.extend(packages.iter().map(String::as_str));
        self.run("apt-get", &download, &downloads, || {
            let sizes = files().filter_map(|file| file.metadata().ok());
            progress.set_position(sizes.map(|meta| meta.len()).sum());
        })?;
        for file in files() {
            let (deb, root) = (file.path(), root.to_string_lossy());
            let extract = ["-x", &deb.to_string_lossy(), &root];
            self.run("dpkg-deb", &extract, &downloads, || progress.tick())?;
        }
        Ok(())
    }
}

fn scratch_file() -> io::Result<fs::File> {
    use nix::sys::memfd::{MFdFlags, memfd_create};
    Ok(memfd_create("apt", MFdFlags::MFD_CLOEXEC)?.into())
}

fn read_back(file: &mut fs::File) -> io::Result<String> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
