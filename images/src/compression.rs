//! Every compression that a kernel build can put on a bzImage or a module.

use std::io::{self, Read};

use liblzma::stream::Stream;

const LZ4_LEGACY_MAGIC: &[u8] = b"\x02\x21\x4c\x18";
const LZ4_LEGACY_BLOCK: usize = 8 << 20;
const LZOP_MAGIC: &[u8] = b"\x89LZO\0\r\n\x1a\n";
const LZOP_MAX_BLOCK: usize = 64 << 20;
/// Kernels are packed with a dictionary of at most 128 MiB.
const LZMA_MEMORY: u64 = 256 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Compression {
    Gzip,
    Bzip2,
    Lzma,
    Xz,
    Lzo,
    Lz4,
    Zstd,
}

impl Compression {
    pub(crate) fn detect(bytes: &[u8]) -> Option<Self> {
        let magics: [(&[u8], Self); 7] = [
            (b"\x1f\x8b", Self::Gzip),
            (b"BZh", Self::Bzip2),
            (b"\x5d\0\0", Self::Lzma),
            (b"\xfd7zXZ\0", Self::Xz),
            (LZOP_MAGIC, Self::Lzo),
            (LZ4_LEGACY_MAGIC, Self::Lz4),
            (b"\x28\xb5\x2f\xfd", Self::Zstd),
        ];
        let (_, format) = magics.iter().find(|(magic, _)| bytes.starts_with(magic))?;
        Some(*format)
    }

    /// Unpacks one stream of at most `limit` bytes. What follows it is ignored, since the kernel's
    /// build appends the unpacked size.
    pub(crate) fn unpack(self, bytes: &[u8], limit: usize) -> io::Result<Vec<u8>> {
        let lzma = |stream| liblzma::bufread::XzDecoder::new_stream(bytes, stream);
        match self {
            Self::Gzip => drain(flate2::bufread::GzDecoder::new(bytes), limit),
            Self::Bzip2 => drain(bzip2::bufread::BzDecoder::new(bytes), limit),
            Self::Lzma => drain(lzma(Stream::new_lzma_decoder(LZMA_MEMORY)?), limit),
            Self::Xz => drain(lzma(Stream::new_stream_decoder(LZMA_MEMORY, 0)?), limit),
            Self::Zstd => drain(zstd::Decoder::with_buffer(bytes)?.single_frame(), limit),
            Self::Lz4 => unpack_lz4_legacy(Input(bytes), limit),
            Self::Lzo => unpack_lzop(Input(bytes), limit),
        }
    }
}

fn drain(reader: impl Read, limit: usize) -> io::Result<Vec<u8>> {
    let mut out = Vec::new();
    reader.take(limit as u64 + 1).read_to_end(&mut out)?;
    check_size(out.len(), limit)?;
    Ok(out)
}

fn check_size(size: usize, limit: usize) -> io::Result<()> {
    if size > limit {
        let message = format!("it unpacks to more than {} MiB", limit >> 20);
        return Err(io::Error::other(message));
    }
    Ok(())
}

struct Input<'a>(&'a [u8]);

impl<'a> Input<'a> {
    fn bytes(&mut self, count: usize) -> io::Result<&'a [u8]> {
        let taken = self.0.split_off(..count);
        taken.ok_or_else(|| io::ErrorKind::UnexpectedEof.into())
    }

    fn big_endian(&mut self, width: usize) -> io::Result<usize> {
        let bytes = self.bytes(width)?.iter();
        Ok(bytes.fold(0, |value, &byte| value << 8 | usize::from(byte)))
    }
}

/// The legacy frame has no end mark: it stops where only the appended size, or nothing, is left.
fn unpack_lz4_legacy(mut input: Input<'_>, limit: usize) -> io::Result<Vec<u8>> {
    let mut out = Vec::new();
    let mut block = vec![0; LZ4_LEGACY_BLOCK];
    while let Some((word, rest)) = input.0.split_first_chunk::<4>()
        && !rest.is_empty()
    {
        input.0 = rest;
        if word != LZ4_LEGACY_MAGIC {
            let packed = input.bytes(u32::from_le_bytes(*word) as usize)?;
            let size =
                lz4_flex::block::decompress_into(packed, &mut block).map_err(io::Error::other)?;
            check_size(out.len() + size, limit)?;
            out.extend_from_slice(&block[..size]);
        }
    }
    Ok(out)
}

fn unpack_lzop(mut input: Input<'_>, limit: usize) -> io::Result<Vec<u8>> {
    const F_ADLER32_D: usize = 0x1;
    const F_ADLER32_C: usize = 0x2;
    const F_CRC32_D: usize = 0x100;
    const F_CRC32_C: usize = 0x200;
    const F_H_FILTER: usize = 0x800;

    // After the magic: three versions, the method and the level.
    input.bytes(LZOP_MAGIC.len() + 8)?;
    let flags = input.big_endian(4)?;
    // The filter if there is one, the mode and the two halves of the time.
    input.bytes(if flags & F_H_FILTER == 0 { 12 } else { 16 })?;
    let name_length = input.big_endian(1)?;
    input.bytes(name_length + 4)?;

    let checksums = |kinds: usize| 4 * (flags & kinds).count_ones() as usize;
    let mut out = Vec::new();
    loop {
        let size = input.big_endian(4)?;
        if size == 0 {
            return Ok(out);
        }
        let packed_size = input.big_endian(4)?;
        check_size(size, LZOP_MAX_BLOCK)?;
        check_size(out.len() + size, limit)?;
        input.bytes(checksums(F_ADLER32_D | F_CRC32_D))?;
        if packed_size == size {
            out.extend_from_slice(input.bytes(size)?);
            continue;
        }
        input.bytes(checksums(F_ADLER32_C | F_CRC32_C))?;
        let start = out.len();
        out.resize(start + size, 0);
        match lzokay::decompress::decompress(input.bytes(packed_size)?, &mut out[start..]) {
            Ok(unpacked) if unpacked == size => {}
            _ => return Err(io::Error::other("bad LZO block")),
        }
    }
}
