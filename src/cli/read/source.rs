//! Finds the source files that a recording names.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use profile::Page;
use profile::text::counted;

use super::input::Choice;
use crate::cli::names::NameSources;
use crate::messages::say;

const MAX_SOURCE_BYTES: u64 = 64 << 20;

/// Where projects keep files that are named from a package's root, as Java's are.
const SOURCE_ROOTS: [&str; 7] = [
    "",
    "src",
    "src/main/java",
    "src/test/java",
    "src/jmh/java",
    "src/main/kotlin",
    "src/main/scala",
];

#[derive(clap::Args, Debug)]
pub struct SourceArgs {
    /// Put no source code in a web page
    #[arg(long)]
    no_source: bool,
}

impl SourceArgs {
    /// No server is asked, since a page can name hundreds of files that nobody will look at.
    pub fn embed(&self, mut page: Page, choice: &Choice) -> Page {
        let find =
            |path: &str| (!self.no_source).then(|| find_source(path, &choice.names.symfs))?;
        if let files @ 1.. = page.embed_sources(|file| find(&file.path)) {
            let files = counted(files as u64, "source file");
            say(&format!(
                "the page holds lines of {files}; --no-source leaves them out"
            ));
        }
        page
    }
}

/// Looks under each of `symfs`, and then on this machine.
fn find_source(path: &str, symfs: &[PathBuf]) -> Option<String> {
    // Node.js names an ES module by its URL.
    let path = Path::new(path.strip_prefix("file://").unwrap_or(path));
    let (roots, relative, here) = match path.strip_prefix("/") {
        Ok(relative) => (&SOURCE_ROOTS[..1], relative, Path::new("/")),
        Err(_) => (&SOURCE_ROOTS[..], path, Path::new(".")),
    };
    (symfs.iter().map(PathBuf::as_path).chain([here]))
        .flat_map(|folder| {
            roots
                .iter()
                .map(move |root| folder.join(root).join(relative))
        })
        .find_map(|path| read_source(&path))
}

/// The same, and then asks debuginfod for the source of the module with `build_id`.
pub fn find_or_fetch_source(path: &str, build_id: &[u8], names: &NameSources) -> Option<String> {
    let fetch = || {
        Some(source_text(&names.source(
            build_id,
            path,
            MAX_SOURCE_BYTES,
        )?))
    };
    find_source(path, &names.symfs).or_else(fetch)
}

/// The guest chose `path`, so only what looks like source code is read and shown.
fn read_source(path: &Path) -> Option<String> {
    const EXTENSIONS: &str = "adb asm c c++ cc cpp cu cxx d def f f90 go h h++ hh hpp hs hxx inc inl ipp l m ml mm nim s swift tcc rs y zig \
        cjs clj cs erl ex fs groovy java jl js jsx kt lua mjs php py pyw rake rb ru scala ts wat";
    let path = fs::canonicalize(path).ok()?;
    let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
    let metadata = fs::metadata(&path).ok()?;
    let is_source = EXTENSIONS.split(' ').any(|known| known == extension);
    let may_be_script = metadata.permissions().mode() & 0o111 != 0;
    let is_readable = metadata.is_file() && metadata.len() <= MAX_SOURCE_BYTES;
    let bytes = (is_readable && (is_source || may_be_script)).then(|| fs::read(path))?;
    let bytes = bytes.ok().filter(|it| is_source || it.starts_with(b"#!"))?;
    Some(source_text(&bytes))
}

fn source_text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes)
        .trim_start_matches('\u{feff}')
        .to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_source_files_are_read() {
        let folder = tempfile::tempdir().unwrap();
        let path = |name: &str| folder.path().join(name);
        fs::write(path("main.C"), b"\xef\xbb\xbfint caf\xe9;").unwrap();
        fs::write(path("secret"), "secret").unwrap();
        std::os::unix::fs::symlink(path("secret"), path("link.c")).unwrap();
        nix::unistd::mkfifo(&path("pipe.c"), nix::sys::stat::Mode::S_IRWXU).unwrap();

        assert_eq!(read_source(&path("main.C")).unwrap(), "int caf\u{fffd};");
        for name in ["secret", "link.c", "pipe.c", "missing.c"] {
            assert_eq!(read_source(&path(name)), None, "{name}");
        }
    }

    #[test]
    fn scripts_are_found_under_symfs_and_source_roots() {
        let folder = tempfile::tempdir().unwrap();
        for (name, text, mode) in [
            ("src/main/java/x/Work.java", "class", 0o644),
            ("guest/app.mjs", "import", 0o644),
            ("guest/tool", "#!/usr/bin/ruby", 0o755),
            ("guest/program", "\x7fELF", 0o755),
        ] {
            let path = folder.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(&path, text).unwrap();
            fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
        }
        let find = |path| find_source(path, &[folder.path().to_owned()]);
        assert_eq!(find("x/Work.java").unwrap(), "class");
        assert_eq!(find("file:///guest/app.mjs").unwrap(), "import");
        assert_eq!(find("/guest/tool").unwrap(), "#!/usr/bin/ruby");
        assert_eq!(find("/guest/program"), None);
    }
}
