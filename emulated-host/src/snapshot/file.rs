//! A snapshot's file: the RAM with holes for its zeros, which QEMU maps; then the [`Manifest`], the
//! manifest's length, and a checksum of all that.

use std::fs::File;
use std::hash::Hasher;
use std::io;
use std::os::unix::fs::FileExt;

use nix::errno::Errno;
use nix::unistd::{Whence, lseek};
use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

const PAGE_BYTES: usize = 4096;
/// Small enough to stay in the processor's cache between the read and the sum.
const PIECE_BYTES: usize = 64 * PAGE_BYTES;
const WORD_BYTES: u64 = 8;
/// Each of QEMU's CPUs takes a few kilobytes, and its ROMs some hundred.
const MAX_MANIFEST_BYTES: u64 = 16 << 20;

/// A stopped machine, without its RAM.
#[derive(Default, Serialize, Deserialize)]
pub struct State {
    /// As QEMU saves them.
    #[serde(with = "serde_bytes")]
    pub devices: Vec<u8>,
    /// It stopped between the two bytes of a call.
    pub is_ringing: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Manifest {
    pub stamp: u64,
    pub description: String,
    /// See [`crate::injection`].
    pub is_patched: bool,
    pub state: State,
}

pub struct Snapshot {
    pub file: File,
    pub manifest: Manifest,
    checksum: u64,
    /// Where the checksum lies.
    summed_bytes: u64,
}

impl Snapshot {
    pub fn write(file: &File, ram: &File, manifest: &Manifest) -> io::Result<()> {
        let ram_bytes = ram.metadata()?.len();
        each_used_run(ram, ram_bytes, |at, run| file.write_all_at(run, at))?;
        let mut tail = postcard::to_stdvec(manifest).map_err(io::Error::other)?;
        tail.extend((tail.len() as u64).to_le_bytes());
        file.write_all_at(&tail, ram_bytes)?;
        let end = ram_bytes + tail.len() as u64;
        file.write_all_at(&checksum(file, end)?.to_le_bytes(), end)
    }

    /// Reads the manifest alone. `None` if there is none.
    pub fn read(file: File) -> Option<Self> {
        let word_before = |end: u64| {
            let (mut word, at) = ([0; 8], end.checked_sub(WORD_BYTES)?);
            file.read_exact_at(&mut word, at).ok()?;
            Some((u64::from_le_bytes(word), at))
        };
        let (checksum, summed_bytes) = word_before(file.metadata().ok()?.len())?;
        let (length, end) = word_before(summed_bytes)?;
        let start = (end.checked_sub(length)).filter(|_| length <= MAX_MANIFEST_BYTES)?;
        let mut manifest = vec![0; usize::try_from(length).ok()?];
        file.read_exact_at(&mut manifest, start).ok()?;
        Some(Self {
            manifest: postcard::from_bytes(&manifest).ok()?,
            file,
            checksum,
            summed_bytes,
        })
    }

    pub fn is_whole(&self) -> bool {
        checksum(&self.file, self.summed_bytes).is_ok_and(|sum| sum == self.checksum)
    }
}

/// It is the same for a copy whose holes were filled.
fn checksum(file: &File, end: u64) -> io::Result<u64> {
    let mut sum = XxHash3_64::with_seed(end);
    each_used_run(file, end, |at, run| {
        for (page_at, page) in (at..).step_by(PAGE_BYTES).zip(run.chunks(PAGE_BYTES)) {
            sum.write_u64(XxHash3_64::oneshot(page) ^ page_at);
        }
        Ok(())
    })?;
    Ok(sum.finish())
}

/// Visits the runs of pages before `end` that hold more than zeros, each with its offset.
fn each_used_run(
    file: &File,
    end: u64,
    mut visit: impl FnMut(u64, &[u8]) -> io::Result<()>,
) -> io::Result<()> {
    let is_used = |page: &[u8]| *page != [0; PAGE_BYTES][..page.len()];
    let (mut buffer, mut at) = (vec![0; PIECE_BYTES], 0_u64);
    loop {
        at = match lseek(file, at.cast_signed(), Whence::SeekData) {
            Ok(data) => data.cast_unsigned() / PAGE_BYTES as u64 * PAGE_BYTES as u64,
            Err(Errno::ENXIO) => end,
            Err(errno) => return Err(errno.into()),
        };
        let left = usize::try_from(end.saturating_sub(at)).unwrap_or(usize::MAX);
        let piece = &mut buffer[..left.min(PIECE_BYTES)];
        file.read_exact_at(piece, at)?;
        let mut rest = &*piece;
        while !rest.is_empty() {
            let used = rest.chunks(PAGE_BYTES).take_while(|page| is_used(page));
            let used_bytes: usize = used.map(<[u8]>::len).sum();
            visit(at, &rest[..used_bytes])?;
            let passed = rest.len().min(used_bytes + PAGE_BYTES);
            (at, rest) = (at + passed as u64, &rest[passed..]);
        }
        if at >= end {
            return Ok(());
        }
    }
}
