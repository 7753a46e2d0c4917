//! The header that comes before a file's contents in a zip archive.

const MAGIC: &[u8] = b"PK\x03\x04";
const FIXED_BYTES: usize = 30;

/// The name of the file whose contents come right after `lead`.
pub fn name_in_zip_header(lead: &[u8]) -> Option<&[u8]> {
    (0..lead.len()).rev().find_map(|start| {
        let (header, rest) = lead[start..].split_at_checked(FIXED_BYTES)?;
        let [name, extra] =
            [26, 28].map(|at| usize::from(u16::from_le_bytes([header[at], header[at + 1]])));
        (header.starts_with(MAGIC) && name + extra == rest.len()).then(|| &rest[..name])
    })
}
