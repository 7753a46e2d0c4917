//! The headers and sections of an ELF file.
//!
//! Files are read, never mapped: the guest can shorten a file under `--rw` at any moment, which
//! would end a process that had mapped it.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use object::read::elf::{ElfFile64, ProgramHeader};
use object::{CompressedData, CompressedFileRange, CompressionFormat, LittleEndian};
use object::{Object, ObjectSection, ReadCache};

/// Larger files are not taken for programs; they would be sparse bait.
const MAX_FILE: u64 = 16 << 30;
const MAX_SECTION: u64 = 2 << 30;
const MAX_BUILD_ID: usize = 64;

/// Where an ELF file's bytes are.
#[derive(Clone, Debug)]
pub enum Image {
    File(Arc<File>),
    Bytes(Arc<[u8]>),
}

impl From<File> for Image {
    fn from(file: File) -> Self {
        Self::File(Arc::new(file))
    }
}

impl From<Vec<u8>> for Image {
    fn from(bytes: Vec<u8>) -> Self {
        Self::Bytes(bytes.into())
    }
}

impl Image {
    fn size(&self) -> u64 {
        match self {
            Self::File(file) => file.metadata().map_or(0, |metadata| metadata.len()),
            Self::Bytes(bytes) => bytes.len() as u64,
        }
    }

    fn read_at(&self, into: &mut [u8], offset: u64) -> io::Result<usize> {
        match self {
            Self::File(file) => file.read_at(into, offset),
            Self::Bytes(bytes) => {
                let rest = usize::try_from(offset)
                    .ok()
                    .and_then(|offset| bytes.get(offset..));
                rest.unwrap_or_default().read(into)
            }
        }
    }

    /// A reader with a position of its own, since others share the descriptor.
    pub(super) fn reader(&self) -> impl Read + Seek + '_ {
        ImageReader {
            image: self,
            position: 0,
        }
    }

    pub(super) fn bytes(&self, offset: u64, length: u64) -> Option<Arc<[u8]>> {
        if length > MAX_SECTION || offset.checked_add(length)? > self.size() {
            return None;
        }
        let mut bytes: Arc<[u8]> = std::iter::repeat_n(0, usize::try_from(length).ok()?).collect();
        ImageReader {
            image: self,
            position: offset,
        }
        .read_exact(Arc::get_mut(&mut bytes)?)
        .ok()?;
        Some(bytes)
    }
}

struct ImageReader<'a> {
    image: &'a Image,
    position: u64,
}

impl Read for ImageReader<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let length = self.image.read_at(into, self.position)?;
        self.position += length as u64;
        Ok(length)
    }
}

impl Seek for ImageReader<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.position = match to {
            SeekFrom::Start(position) => position,
            SeekFrom::End(step) => self.image.size().saturating_add_signed(step),
            SeekFrom::Current(step) => self.position.saturating_add_signed(step),
        };
        Ok(self.position)
    }
}

struct Segment {
    offset: u64,
    address: u64,
    size: u64,
}

struct Section {
    name: Vec<u8>,
    address: u64,
    range: CompressedFileRange,
}

/// An ELF file whose headers have been read.
pub(super) struct Elf {
    pub image: Image,
    pub build_id: Vec<u8>,
    pub entry: u64,
    segments: Vec<Segment>,
    sections: Vec<Section>,
}

impl Elf {
    pub fn parse(image: Image) -> Option<Self> {
        const MAX_SECTION_NAME: usize = 32;
        if image.size() > MAX_FILE {
            return None;
        }
        let cache = ReadCache::new(image.reader());
        let file = ElfFile64::<LittleEndian, _>::parse(&cache).ok()?;
        let segments = file
            .elf_program_headers()
            .iter()
            .filter(|header| header.p_type(LittleEndian) == object::elf::PT_LOAD)
            .map(|header| Segment {
                offset: header.p_offset(LittleEndian),
                address: header.p_vaddr(LittleEndian),
                size: header.p_filesz(LittleEndian),
            })
            .collect();
        let sections = file
            .sections()
            .take(usize::from(u16::MAX))
            .filter_map(|section| {
                let name = section
                    .name_bytes()
                    .ok()
                    .filter(|name| name.len() <= MAX_SECTION_NAME)?;
                let range = section.compressed_file_range().ok()?;
                Some(Section {
                    name: name.to_vec(),
                    address: section.address(),
                    range,
                })
            })
            .filter(|section| section.range.compressed_size > 0)
            .collect();
        let build_id = file
            .build_id()
            .ok()
            .flatten()
            .filter(|id| id.len() <= MAX_BUILD_ID);
        let build_id = build_id.unwrap_or_default().to_vec();
        Some(Self {
            image: image.clone(),
            build_id,
            entry: file.entry(),
            segments,
            sections,
        })
    }

    /// The link address of the byte at `offset` in the file.
    pub fn address_of(&self, offset: u64) -> Option<u64> {
        self.segments.iter().find_map(|segment| {
            let inside = offset
                .checked_sub(segment.offset)
                .filter(|&n| n < segment.size)?;
            segment.address.checked_add(inside)
        })
    }

    fn find(&self, name: &str) -> Option<&Section> {
        self.sections
            .iter()
            .find(|section| section.name == name.as_bytes())
    }

    pub fn has(&self, name: &str) -> bool {
        self.find(name).is_some()
    }

    pub fn section_address(&self, name: &str) -> Option<u64> {
        Some(self.find(name)?.address)
    }

    /// A section's contents, decompressed.
    pub fn section(&self, name: &str) -> Option<Arc<[u8]>> {
        let range = self.find(name)?.range;
        let stored = self.image.bytes(range.offset, range.compressed_size)?;
        if range.format == CompressionFormat::None {
            return Some(stored);
        }
        if range.uncompressed_size > MAX_SECTION {
            return None;
        }
        let compressed = CompressedData {
            format: range.format,
            data: &stored,
            uncompressed_size: range.uncompressed_size,
        };
        Some(compressed.decompress().ok()?.into())
    }
}
