//! Where a recording goes, and what becomes of the one that was there.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

pub struct OutputPath(pub PathBuf);

impl OutputPath {
    /// Expands `%c`, and makes sure that the file can be created, without touching it.
    pub fn check(pattern: &Path, command: Option<&OsStr>) -> Result<Self> {
        let name = command.and_then(|command| Path::new(command).file_name());
        let output = Self(expand(pattern, name.unwrap_or("guest".as_ref())));
        let path = &output.0;
        ensure!(
            path != Path::new("-"),
            "-o -: stdout is the command's; name a file"
        );
        let is_folder = path.is_dir() || path.as_os_str().as_bytes().ends_with(b"/");
        ensure!(
            !is_folder,
            "{} is a folder; name a file with -o",
            path.display()
        );
        if !output.is_special() {
            let real = output.real();
            let folder = real
                .parent()
                .filter(|folder| !folder.as_os_str().is_empty());
            tempfile::tempfile_in(folder.unwrap_or(".".as_ref()))
                .map_err(|error| output.refusal(error.kind()))?;
        }
        Ok(output)
    }

    /// Such as `/dev/null` or a pipe, which is written to as it is.
    pub fn is_special(&self) -> bool {
        self.0.metadata().is_ok_and(|found| !found.is_file())
    }

    /// Where a symbolic link leads, so that the link stays one.
    fn real(&self) -> PathBuf {
        self.0.canonicalize().unwrap_or_else(|_| self.0.clone())
    }

    /// Where the earlier recording is kept.
    pub fn old(&self) -> PathBuf {
        let mut old = self.real().into_os_string();
        old.push(".old");
        old.into()
    }

    pub fn create(&self) -> Result<File> {
        if self
            .0
            .metadata()
            .is_ok_and(|found| found.is_file() && found.len() > 0)
        {
            let old = self.old();
            fs::rename(self.real(), &old).with_context(|| {
                format!("cannot keep the earlier recording as {}", old.display())
            })?;
        }
        File::create(&self.0).map_err(|error| self.refusal(error.kind()))
    }

    fn refusal(&self, cause: std::io::ErrorKind) -> anyhow::Error {
        let cause = match cause {
            std::io::ErrorKind::NotFound => "its folder does not exist".into(),
            other => other.to_string(),
        };
        anyhow::anyhow!(
            "cannot write {}: {cause}; choose another file with -o",
            self.0.display()
        )
    }
}

fn expand(pattern: &Path, command: &OsStr) -> PathBuf {
    let (mut rest, mut path) = (pattern.as_os_str().as_bytes(), Vec::new());
    while let [first, after @ ..] = rest {
        let (bytes, after) = match rest {
            [b'%', b'c', after @ ..] => (command.as_bytes(), after),
            [b'%', b'%', after @ ..] => (&b"%"[..], after),
            _ => (std::slice::from_ref(first), after),
        };
        path.extend_from_slice(bytes);
        rest = after;
    }
    OsString::from_vec(path).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_commands_name_is_filled_in() {
        assert_eq!(
            expand("%c/50%-%%c-%c".as_ref(), "xz".as_ref()),
            Path::new("xz/50%-%c-xz")
        );
    }

    #[test]
    fn an_earlier_recording_is_kept_and_an_empty_file_does_not_displace_it() {
        let folder = tempfile::tempdir().unwrap();
        let output =
            OutputPath::check(&folder.path().join("%c.data"), Some("/bin/xz".as_ref())).unwrap();
        fs::write(folder.path().join("xz.data"), "earlier").unwrap();
        output.create().unwrap();
        output.create().unwrap();
        assert_eq!(
            fs::read(folder.path().join("xz.data.old")).unwrap(),
            b"earlier"
        );
    }
}
