//! `vmprof annotate`.

use std::fs;

use anyhow::Result;
use profile::Annotation;

use super::input::Input;
use super::output::{terminal_style, to_stdout};

#[derive(clap::Args, Debug)]
pub struct AnnotateArgs {
    /// A function's name, a part that only it has, or MODULE+0xSTART
    symbol: String,
    /// Show all of a long function, not only the parts near samples
    #[arg(long)]
    full: bool,
    /// Show only file names and line numbers, and read no source file
    #[arg(long)]
    no_source: bool,
    #[command(flatten)]
    input: Input,
}

pub fn annotate(args: AnnotateArgs) -> Result<()> {
    let recording = args.input.load()?;
    let annotation = Annotation::new(&recording, &args.symbol)?;
    let source = |path: &str| {
        if args.no_source {
            None
        } else {
            read_source(path)
        }
    };
    to_stdout(|out| annotation.write_text(out, terminal_style(), args.full, source))
}

/// The guest chose `path`, so only what looks like source code is read and shown.
fn read_source(path: &str) -> Option<String> {
    const MAX_SIZE: u64 = 64 << 20;
    const EXTENSIONS: &str = "adb asm c c++ cc cpp cu cxx d def f f90 go h h++ hh hpp hs hxx inc inl ipp l m ml mm nim s swift tcc rs y zig";
    let path = fs::canonicalize(path).ok()?;
    let extension = path.extension()?.to_str()?.to_ascii_lowercase();
    let metadata = fs::metadata(&path).ok()?;
    let is_source = EXTENSIONS.split(' ').any(|known| known == extension)
        && metadata.is_file()
        && metadata.len() <= MAX_SIZE;
    let bytes = is_source.then(|| fs::read(path))?.ok()?;
    Some(
        String::from_utf8_lossy(&bytes)
            .trim_start_matches('\u{feff}')
            .to_owned(),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_source_files_are_read() {
        let folder = tempfile::tempdir().unwrap();
        let path = |name: &str| folder.path().join(name).display().to_string();
        fs::write(path("main.C"), b"\xef\xbb\xbfint caf\xe9;").unwrap();
        fs::write(path("secret"), "secret").unwrap();
        std::os::unix::fs::symlink(path("secret"), path("link.c")).unwrap();
        nix::unistd::mkfifo(path("pipe.c").as_str(), nix::sys::stat::Mode::S_IRWXU).unwrap();

        assert_eq!(read_source(&path("main.C")).unwrap(), "int caf\u{fffd};");
        for name in ["secret", "link.c", "pipe.c", "missing.c"] {
            assert_eq!(read_source(&path(name)), None, "{name}");
        }
    }
}
