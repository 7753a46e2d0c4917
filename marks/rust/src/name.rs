//! Makes a region's name fit in a mark.

const MAX_BYTES: usize = 1024;

pub fn fitted(name: &str) -> String {
    let mut length = name.len().min(MAX_BYTES);
    while !name.is_char_boundary(length) {
        length -= 1;
    }
    name[..length].replace(['\r', '\n'], " ")
}
