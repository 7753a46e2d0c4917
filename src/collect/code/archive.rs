//! A library that is mapped from inside an archive.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;

use super::elf::Program;

/// A header, a name and the padding that aligns the contents.
const MAX_ZIP_LEAD: u64 = 128 << 10;

/// The name and the contents of the library that starts at `offset`.
pub fn member(mut archive: File, name: &str, offset: u64) -> Option<(String, impl Read + use<>)> {
    let size = Program::read_at(&archive, offset)?.size;
    let inner = name_in_zip(&archive, offset).unwrap_or_else(|| format!("{offset:#x}"));
    archive.seek(SeekFrom::Start(offset)).ok()?;
    Some((format!("{name}!{inner}"), archive.take(size)))
}

/// From the header that ends at `offset`. The guest may never have read the archive's own directory.
fn name_in_zip(archive: &File, offset: u64) -> Option<String> {
    let length = offset.min(MAX_ZIP_LEAD);
    let mut lead = vec![0; usize::try_from(length).ok()?];
    archive.read_exact_at(&mut lead, offset - length).ok()?;
    images::name_in_zip_header(&lead).map(|name| format!("/{}", String::from_utf8_lossy(name)))
}
