//! `modprobe`, for the guest's user and for the kernel when it needs a module.
//!
//! kmod's own reads only binary indexes, which neither a kernel package nor a build tree has. This
//! one reads the text indexes.

use std::ffi::CString;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use agent::protocol::STANDARD_PATH;
use anyhow::{Context, Result, bail, ensure};
use nix::errno::Errno;
use nix::kmod::{DeleteModuleFlags, ModuleInitFlags, delete_module, finit_module, init_module};

use crate::mounts;

pub const COMMAND: &str = "modprobe";
const USAGE: &str =
    "usage: modprobe [-q] [-v] [-n] MODULE [PARAMETER=VALUE]... | -a MODULE... | -r MODULE...";
const MODULE_INIT_COMPRESSED_FILE: u32 = 4;

#[derive(Debug, Default, PartialEq)]
struct Arguments<'a> {
    all: bool,
    dry_run: bool,
    quiet: bool,
    remove: bool,
    verbose: bool,
    words: Vec<&'a str>,
}

fn parse(arguments: &[String]) -> Result<Arguments<'_>> {
    let mut parsed = Arguments::default();
    let mut arguments = arguments.iter().map(String::as_str);
    while let Some(argument) = arguments.next() {
        let letters = match argument {
            "--" => {
                parsed.words.extend(&mut arguments);
                ""
            }
            "--all" | "--quiet" | "--remove" | "--verbose" | "--syslog" => &argument[2..3],
            "--dry-run" => "n",
            _ => argument.strip_prefix('-').unwrap_or_else(|| {
                parsed.words.push(argument);
                ""
            }),
        };
        for letter in letters.chars() {
            match letter {
                'a' => parsed.all = true,
                'n' => parsed.dry_run = true,
                'q' => parsed.quiet = true,
                'r' => parsed.remove = true,
                'v' => parsed.verbose = true,
                // Blacklists and syslog, of which the guest has neither.
                'b' | 's' => {}
                _ => bail!("{USAGE}"),
            }
        }
    }
    ensure!(!parsed.words.is_empty(), "{USAGE}");
    Ok(parsed)
}

pub fn command(arguments: &[String]) -> Result<ExitCode> {
    let arguments = parse(arguments)?;
    let index = Index::open(mounts::modules_dir()?)?;
    let several = arguments.all || arguments.remove;
    let (names, parameters) =
        arguments
            .words
            .split_at(if several { arguments.words.len() } else { 1 });
    let parameters = parameters.join(" ");
    match names
        .iter()
        .try_for_each(|name| probe(&index, name, &parameters, &arguments))
    {
        Err(_) if arguments.quiet => Ok(ExitCode::FAILURE),
        outcome => outcome.map(|()| ExitCode::SUCCESS),
    }
}

fn probe(index: &Index, name: &str, parameters: &str, arguments: &Arguments) -> Result<()> {
    let modules = index.resolve(name);
    if modules.is_empty() {
        ensure!(
            index.is_built_in(name),
            "there is no module {name} in {}",
            index.folder.display()
        );
        ensure!(!arguments.remove, "{name} is built into the kernel");
    }
    let act = |path: &str, parameters: &str| {
        let name = module_name(path);
        // Nothing to do if it is there and wanted, or neither.
        if Path::new("/sys/module")
            .join(&name)
            .join("initstate")
            .exists()
            != arguments.remove
        {
            return Ok(());
        }
        let path = index.folder.join(path);
        match arguments {
            Arguments {
                verbose: true,
                remove: true,
                ..
            } => println!("rmmod {name}"),
            Arguments { verbose: true, .. } => println!("insmod {} {parameters}", path.display()),
            _ => {}
        }
        match arguments {
            Arguments { dry_run: true, .. } => Ok(()),
            Arguments { remove: true, .. } => {
                unload(&name).with_context(|| format!("cannot remove {name}"))
            }
            _ => load(&path, parameters).with_context(|| format!("cannot load {name}")),
        }
    };
    for module in modules {
        if arguments.remove {
            act(module, "")?;
            // Those that something else still uses stay.
            index
                .dependencies(module)
                .for_each(|dependency| drop(act(dependency, "")));
            continue;
        }
        let mut order = Vec::new();
        index.add_in_load_order(module, true, &mut Vec::new(), &mut order);
        for (path, required) in order {
            let loaded = act(path, if path == module { parameters } else { "" });
            if required {
                loaded?;
            }
        }
    }
    Ok(())
}

fn load(path: &Path, parameters: &str) -> Result<()> {
    let parameters = CString::new(parameters)?;
    let decompressor = match path.extension().and_then(|extension| extension.to_str()) {
        Some("xz") => Some("xz"),
        Some("zst") => Some("zstd"),
        Some("gz") => Some("gzip"),
        _ => None,
    };
    let flags = decompressor.map_or(0, |_| MODULE_INIT_COMPRESSED_FILE);
    let mut loaded = finit_module(
        File::open(path)?,
        &parameters,
        ModuleInitFlags::from_bits_retain(flags),
    );
    if let (Err(Errno::EOPNOTSUPP | Errno::EINVAL), Some(program)) = (loaded, decompressor) {
        // The kernel was built without this decompressor.
        let output = Command::new(program)
            .env("PATH", STANDARD_PATH)
            .arg("-dc")
            .arg(path)
            .output();
        loaded = init_module(
            &output
                .with_context(|| format!("it needs {program}"))?
                .stdout,
            &parameters,
        );
    }
    match loaded {
        Ok(()) | Err(Errno::EEXIST) => Ok(()),
        Err(Errno::ENOENT) => bail!("it needs a symbol that the kernel lacks; see dmesg"),
        Err(errno) => bail!("{}", errno.desc()),
    }
}

fn unload(name: &str) -> Result<()> {
    match delete_module(&CString::new(name)?, DeleteModuleFlags::O_NONBLOCK) {
        Err(Errno::EAGAIN) => bail!("it is in use"),
        outcome => Ok(outcome?),
    }
}

/// The kernel's name for the module in a file, or for a name as typed.
fn module_name(path: &str) -> String {
    let file = path.rsplit('/').next().unwrap_or(path);
    file.split_once(".ko")
        .map_or(file, |(stem, _)| stem)
        .replace('-', "_")
}

/// The text files that `depmod` writes. Modules are known by their paths in `modules.dep`.
struct Index {
    folder: PathBuf,
    dependencies: String,
    soft_dependencies: String,
}

impl Index {
    fn open(folder: PathBuf) -> Result<Self> {
        let path = folder.join("modules.dep");
        let dependencies = fs::read_to_string(&path).with_context(|| path.display().to_string())?;
        let soft_dependencies =
            fs::read_to_string(folder.join("modules.softdep")).unwrap_or_default();
        Ok(Self {
            folder,
            dependencies,
            soft_dependencies,
        })
    }

    fn read(&self, file: &str) -> String {
        fs::read_to_string(self.folder.join(file)).unwrap_or_default()
    }

    fn entries(&self) -> impl Iterator<Item = (&str, &str)> {
        self.dependencies
            .lines()
            .filter_map(|line| line.split_once(':'))
    }

    fn named(&self, name: &str) -> Option<&str> {
        let name = module_name(name);
        self.entries()
            .map(|(path, _)| path)
            .find(|path| module_name(path) == name)
    }

    /// The module of that name, or else all that have it as an alias.
    fn resolve(&self, name: &str) -> Vec<&str> {
        if let Some(path) = self.named(name) {
            return vec![path];
        }
        let aliases = self.read("modules.alias");
        let aliases = aliases
            .lines()
            .filter_map(|line| line.strip_prefix("alias ")?.rsplit_once(' '));
        let matching = aliases.filter(|(pattern, _)| matches(pattern.as_bytes(), name.as_bytes()));
        matching
            .filter_map(|(_, module)| self.named(module))
            .collect()
    }

    fn is_built_in(&self, name: &str) -> bool {
        let name = module_name(name);
        self.read("modules.builtin")
            .lines()
            .any(|path| module_name(path) == name)
    }

    /// All that a module needs, directly or not, with the last to be loaded first.
    fn dependencies(&self, module: &str) -> impl DoubleEndedIterator<Item = &str> {
        let entry = self.entries().find(|&(path, _)| path == module);
        entry
            .map_or("", |(_, dependencies)| dependencies)
            .split_whitespace()
    }

    /// Appends a module after what should be loaded before it, each with whether it must load.
    fn add_in_load_order<'a>(
        &'a self,
        module: &'a str,
        required: bool,
        seen: &mut Vec<&'a str>,
        order: &mut Vec<(&'a str, bool)>,
    ) {
        if seen.contains(&module) {
            return;
        }
        seen.push(module);
        for dependency in self.dependencies(module).rev() {
            self.add_in_load_order(dependency, required, seen, order);
        }
        let name = module_name(module);
        for line in self.soft_dependencies.lines() {
            let mut words = line.split_whitespace().skip(1);
            if words.next().is_some_and(|first| module_name(first) == name) {
                let before = words
                    .skip_while(|&word| word != "pre:")
                    .skip(1)
                    .take_while(|&word| word != "post:");
                for wanted in before.flat_map(|name| self.resolve(name)) {
                    self.add_in_load_order(wanted, false, seen, order);
                }
            }
        }
        order.push((module, required));
    }
}

/// Matches an alias with `*` and `?`, where `-` and `_` are the same.
fn matches(pattern: &[u8], name: &[u8]) -> bool {
    let fold = |byte| if byte == b'-' { b'_' } else { byte };
    match (pattern, name) {
        ([], _) => name.is_empty(),
        ([b'*', rest @ ..], _) => (0..=name.len()).any(|skipped| matches(rest, &name[skipped..])),
        (&[wanted, ref pattern @ ..], &[byte, ref name @ ..]) => {
            (wanted == b'?' || fold(wanted) == fold(byte)) && matches(pattern, name)
        }
        (_, []) => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn index() -> (tempfile::TempDir, Index) {
        let folder = tempfile::tempdir().unwrap();
        for (file, text) in [
            (
                "modules.dep",
                "fs/my-fs.ko.xz: lib/mid.ko lib/base.ko\nlib/mid.ko: lib/base.ko\nlib/base.ko:\nx86/fast.ko:\n",
            ),
            (
                "modules.alias",
                "# Aliases\nalias fs-my my_fs\nalias crypto-sum* fast\nalias crypto-sum?2 base\n",
            ),
            (
                "modules.softdep",
                "softdep mid pre: crypto-sum my_fs post: base\n",
            ),
            ("modules.builtin", "kernel/fs/ext4/ext4.ko\n"),
        ] {
            fs::write(folder.path().join(file), text).unwrap();
        }
        let index = Index::open(folder.path().into()).unwrap();
        (folder, index)
    }

    #[test]
    fn finds_modules_by_name_and_by_alias() {
        let (_folder, index) = index();
        for name in ["my-fs", "my_fs", "fs-my", "fs_my"] {
            assert_eq!(index.resolve(name), ["fs/my-fs.ko.xz"]);
        }
        assert_eq!(
            index.resolve("crypto-sum32"),
            ["x86/fast.ko", "lib/base.ko"]
        );
        assert!(index.resolve("ext4").is_empty() && index.is_built_in("ext4"));
        assert!(index.resolve("fs-myself").is_empty() && !index.is_built_in("fs-myself"));
    }

    #[test]
    fn loads_dependencies_first_even_through_a_cycle() {
        let (_folder, index) = index();
        let mut order = Vec::new();
        index.add_in_load_order("fs/my-fs.ko.xz", true, &mut Vec::new(), &mut order);
        let expected = [
            ("lib/base.ko", true),
            ("x86/fast.ko", false),
            ("lib/mid.ko", true),
            ("fs/my-fs.ko.xz", true),
        ];
        assert_eq!(order, expected);
    }

    #[test]
    fn takes_the_kernels_and_a_users_arguments() {
        let kernel = ["-q", "--", "fs-xfs"].map(String::from);
        assert_eq!(
            parse(&kernel).unwrap(),
            Arguments {
                quiet: true,
                words: vec!["fs-xfs"],
                ..Arguments::default()
            }
        );
        let user = ["loop", "-rv"].map(String::from);
        let expected = Arguments {
            remove: true,
            verbose: true,
            words: vec!["loop"],
            ..Arguments::default()
        };
        assert_eq!(parse(&user).unwrap(), expected);
        assert!(parse(&["--force".into(), "loop".into()]).is_err() && parse(&[]).is_err());
    }
}
