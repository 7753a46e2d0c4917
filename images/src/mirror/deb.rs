//! Unpacks the files of a Debian package.

use std::io;
use std::path::Path;

use object::read::archive::ArchiveFile;

use crate::compression::Compression;

/// Well above any kernel's modules.
const MAX_UNPACKED: usize = 2 << 30;

pub(super) fn unpack(deb: &[u8], root: &Path) -> io::Result<()> {
    let members = ArchiveFile::parse(deb).map_err(io::Error::other)?.members();
    let data = (members.flatten())
        .find(|member| member.name().starts_with(b"data.tar"))
        .and_then(|member| member.data(deb).ok())
        .ok_or_else(|| io::Error::other("it holds no data"))?;
    match Compression::detect(data) {
        Some(format) => tar::Archive::new(&format.unpack(data, MAX_UNPACKED)?[..]).unpack(root),
        None => tar::Archive::new(data).unpack(root),
    }
}
