//! Turns loose modules, from a package or a build tree, into an indexed folder as `depmod` would.

use std::collections::{BTreeMap, HashSet};
use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};

use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSection};

use crate::Cache;
use crate::cache::fingerprint;
use crate::compression::Compression;
use crate::error::{During, Error};

const SUFFIXES: [&str; 4] = [".ko", ".ko.xz", ".ko.zst", ".ko.gz"];
const MAX_MODULE: usize = 1 << 30;

/// The fields of a module's `.modinfo` section.
pub(crate) struct ModuleInfo(Vec<(String, String)>);

impl ModuleInfo {
    pub(crate) fn parse(module: &[u8], path: &Path) -> Result<Self, Error> {
        let section = ElfFile64::<LittleEndian>::parse(module)
            .ok()
            .and_then(|elf| elf.section_by_name(".modinfo")?.data().ok())
            .ok_or_else(|| Error::BadModule(path.to_owned()))?;
        let text = String::from_utf8_lossy(section);
        let fields = text
            .split('\0')
            .filter(|field| !field.contains(char::is_control))
            .filter_map(|field| field.split_once('='));
        Ok(Self(fields.map(|(k, v)| (k.into(), v.into())).collect()))
    }

    fn values(&self, key: &'static str) -> impl Iterator<Item = &str> {
        let matching = self.0.iter().filter(move |(name, _)| name == key);
        matching.map(|(_, value)| value.as_str())
    }

    fn depends(&self) -> impl Iterator<Item = String> {
        let names = self.values("depends").flat_map(|list| list.split(','));
        names.map(|name| name.replace('-', "_"))
    }

    pub(crate) fn check_release(&self, release: &str, path: &Path) -> Result<(), Error> {
        let mut words = self.values("vermagic").flat_map(str::split_whitespace);
        match words.next() {
            Some(built_for) if built_for != release => Err(Error::ForeignModule {
                path: path.to_owned(),
                built_for: built_for.to_owned(),
                release: release.to_owned(),
            }),
            _ => Ok(()),
        }
    }
}

/// `None` if the file is not named as a module.
pub(crate) fn module_name(path: &Path) -> Option<String> {
    let file = path.file_name()?.to_str()?;
    let stem = SUFFIXES.iter().find_map(|end| file.strip_suffix(end))?;
    Some(stem.replace('-', "_"))
}

pub(crate) fn read_module(path: &Path) -> Result<Vec<u8>, Error> {
    let bytes = fs::read(path).during("read", path)?;
    match Compression::detect(&bytes) {
        Some(format) => format.unpack(&bytes, MAX_MODULE).during("unpack", path),
        None => Ok(bytes),
    }
}

impl Cache {
    /// `dir` itself if it is indexed, else an indexed copy; `None` if it has no modules.
    pub(crate) fn indexed_modules(
        &self,
        dir: &Path,
        release: &str,
    ) -> Result<Option<PathBuf>, Error> {
        if dir.join("modules.dep").is_file() {
            return Ok(Some(dir.to_owned()));
        }
        let files = module_files(dir)?;
        if files.is_empty() {
            return Ok(None);
        }
        let contents = fingerprint(files.iter().map(PathBuf::as_path))?;
        let key = format!("modules-{release}-{contents}");
        self.derived(&key, |to| install(dir, to, release)).map(Some)
    }
}

/// Creates `to` with the modules under `from`. They are stored uncompressed, since unpacking them
/// in an emulated guest is slow.
pub(crate) fn install(from: &Path, to: &Path, release: &str) -> Result<(), Error> {
    fs::create_dir_all(to).writing_cache(to)?;
    let mut modules = BTreeMap::new();
    for path in module_files(from)? {
        let (Some(name), Ok(relative)) = (module_name(&path), path.strip_prefix(from)) else {
            continue;
        };
        let bytes = read_module(&path)?;
        let info = ModuleInfo::parse(&bytes, &path)?;
        info.check_release(release, &path)?;
        let is_compressed = path.extension().is_some_and(|suffix| suffix != "ko");
        let relative = match is_compressed {
            true => relative.with_extension(""),
            false => relative.to_owned(),
        };
        let target = to.join(&relative);
        fs::create_dir_all(target.parent().unwrap_or(to)).writing_cache(to)?;
        // A tree's modules can be gigabytes with their debug information, so share them if possible.
        if !target.exists() && (is_compressed || fs::hard_link(&path, &target).is_err()) {
            fs::write(&target, bytes).writing_cache(to)?;
        }
        modules.insert(name, (relative, info));
    }
    for name in ["modules.builtin", "modules.builtin.modinfo"] {
        if from.join(name).is_file() {
            fs::copy(from.join(name), to.join(name)).writing_cache(to)?;
        }
    }
    write_indexes(&modules, to)
}

type Modules = BTreeMap<String, (PathBuf, ModuleInfo)>;

fn write_indexes(modules: &Modules, to: &Path) -> Result<(), Error> {
    let (mut deps, mut aliases, mut softdeps) = (String::new(), String::new(), String::new());
    // Writing to a string cannot fail.
    for (name, (path, info)) in modules {
        let mut order = Vec::new();
        load_order(modules, name, &mut HashSet::new(), &mut order);
        let _ = write!(deps, "{}:", path.display());
        for needed in order.iter().rev().skip(1) {
            let _ = write!(deps, " {}", needed.display());
        }
        deps.push('\n');
        for alias in info.values("alias") {
            let _ = writeln!(aliases, "alias {alias} {name}");
        }
        for softdep in info.values("softdep") {
            let _ = writeln!(softdeps, "softdep {name} {softdep}");
        }
    }
    fs::write(to.join("modules.alias"), aliases)
        .and_then(|()| fs::write(to.join("modules.softdep"), softdeps))
        .and_then(|()| fs::write(to.join("modules.dep"), deps))
        .writing_cache(to)
}

fn load_order<'a>(
    modules: &'a Modules,
    name: &str,
    seen: &mut HashSet<&'a Path>,
    order: &mut Vec<&'a Path>,
) {
    if let Some((path, info)) = modules.get(name)
        && seen.insert(path)
    {
        for needed in info.depends() {
            load_order(modules, &needed, seen, order);
        }
        order.push(path);
    }
}

/// A build tree's `modules.order` leaves out what earlier configurations built, so it is preferred
/// to a walk.
fn module_files(dir: &Path) -> Result<Vec<PathBuf>, Error> {
    let order = fs::read_to_string(dir.join("modules.order")).unwrap_or_default();
    let mut files: Vec<_> = order
        .lines()
        .filter(|line| !line.starts_with('/') && !line.contains(".."))
        .map(|line| dir.join(line).with_extension("ko"))
        .filter(|path| path.is_file())
        .collect();
    if files.is_empty() {
        walk(dir, &mut files)?;
    }
    files.sort();
    Ok(files)
}

/// Links to folders are not followed: `build` and `source` lead out of an installed folder.
fn walk(dir: &Path, files: &mut Vec<PathBuf>) -> Result<(), Error> {
    for entry in fs::read_dir(dir).during("read", dir)? {
        let entry = entry.during("read", dir)?;
        let path = entry.path();
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            walk(&path, files)?;
        } else if module_name(&path).is_some() && path.is_file() {
            files.push(path);
        }
    }
    Ok(())
}
