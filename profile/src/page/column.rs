//! The bulk of a page's data, packed small.

use std::io::Write;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use flate2::write::ZlibEncoder;

/// Deflated, and in base64.
pub(super) fn packed(bytes: &[u8]) -> String {
    let mut encoder = ZlibEncoder::new(Vec::new(), flate2::Compression::new(2));
    let deflated = encoder.write_all(bytes).and_then(|()| encoder.finish());
    BASE64_STANDARD.encode(deflated.expect("writing to memory cannot fail"))
}

/// The bytes of a typed array.
pub(super) fn column<const N: usize>(values: impl IntoIterator<Item = [u8; N]>) -> String {
    packed(values.into_iter().collect::<Vec<_>>().as_flattened())
}

/// An `Int32Array` of indexes, in which `None` is -1.
pub(super) fn indexes<T: Into<Option<usize>>>(values: impl IntoIterator<Item = T>) -> String {
    let bytes = |index: T| {
        let index = index.into().and_then(|it| i32::try_from(it).ok());
        index.unwrap_or(-1).to_le_bytes()
    };
    column(values.into_iter().map(bytes))
}
