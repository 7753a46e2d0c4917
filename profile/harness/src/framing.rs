//! The file's framing, written from `docs/format.md` alone, so that tests can alter records
//! behind valid checksums.

/// The expanded contents of each chunk, and where it ends in the file.
pub fn chunks(file: &[u8]) -> Vec<(Vec<u8>, usize)> {
    let mut chunks = Vec::new();
    let mut at = 12;
    while at < file.len() {
        let stored = u32::from_le_bytes(file[at..at + 4].try_into().unwrap()) as usize;
        at += 12 + stored;
        chunks.push((zstd::decode_all(&file[at - stored..at]).unwrap(), at));
    }
    chunks
}

pub fn file(chunks: &[&[u8]]) -> Vec<u8> {
    let mut file = b"\x89VMPROF\n\x01\0\0\0".to_vec();
    let mut chain = crc32fast::Hasher::new();
    chain.update(&file);
    for chunk in chunks {
        let stored = zstd::bulk::compress(chunk, 1).unwrap();
        let lengths = [stored.len(), chunk.len()]
            .map(|n| u32::try_from(n).unwrap().to_le_bytes())
            .concat();
        chain.update(&lengths);
        chain.update(&stored);
        file.extend(
            [
                &lengths[..],
                &chain.clone().finalize().to_le_bytes(),
                &stored,
            ]
            .concat(),
        );
    }
    file
}
