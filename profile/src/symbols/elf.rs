//! The headers and sections of an ELF file, of 32 or 64 bits.

use std::io::Read;
use std::sync::Arc;

use object::elf::{FileHeader32, FileHeader64, PT_LOAD};
use object::read::elf::{ElfFile, FileHeader, ProgramHeader};
use object::{CompressedData, CompressedFileRange, CompressionFormat, LittleEndian};
use object::{Object, ObjectSection, ReadCache};

use super::image::{Image, MAX_SECTION};
use super::roots::BuildPart;
use crate::format::record::Segment;
use crate::format::{MAX_BUILD_ID, MAX_SEGMENTS};

/// Larger files are not taken for programs; they would be sparse bait.
const MAX_FILE: u64 = 16 << 30;
const MAX_SECTION_NAME: usize = 32;
const MAX_MINI_DEBUG_INFO: u64 = 256 << 20;

#[derive(Clone)]
struct Section {
    name: Vec<u8>,
    address: u64,
    range: CompressedFileRange,
}

/// An ELF file whose headers have been read.
#[derive(Clone)]
pub(super) struct Elf {
    pub image: Image,
    pub build_id: Vec<u8>,
    pub entry: u64,
    pub is_64_bit: bool,
    /// It has a program's headers, and none of its code.
    pub is_debug_file: bool,
    pub segments: Vec<Segment>,
    sections: Vec<Section>,
}

impl Image {
    /// Its build id, and which part of that build it is. `None` unless it is an ELF file that has one.
    pub fn build(&self) -> Option<(Vec<u8>, BuildPart)> {
        let elf = Elf::parse(self.clone()).filter(|it| !it.build_id.is_empty())?;
        let part = match elf.is_debug_file || elf.segments.is_empty() {
            true => BuildPart::Debug,
            false => BuildPart::Program,
        };
        Some((elf.build_id, part))
    }
}

impl Elf {
    pub fn parse(image: Image) -> Option<Self> {
        (image.size() <= MAX_FILE).then_some(())?;
        Self::parse_as::<FileHeader64<_>>(&image)
            .or_else(|| Self::parse_as::<FileHeader32<_>>(&image))
    }

    fn parse_as<Header: FileHeader<Endian = LittleEndian>>(image: &Image) -> Option<Self> {
        let cache = ReadCache::new(image.reader());
        let file = ElfFile::<Header, _>::parse(&cache).ok()?;
        let sections: Vec<_> = (file.sections().take(usize::from(u16::MAX)))
            .filter_map(|section| {
                let name = (section.name_bytes().ok()).filter(|it| it.len() <= MAX_SECTION_NAME)?;
                Some(Section {
                    // GNU's older compression renames its sections.
                    name: match name.strip_prefix(b".zdebug_") {
                        Some(rest) => [b".debug_", rest].concat(),
                        None => name.to_vec(),
                    },
                    address: section.address(),
                    range: section.compressed_file_range().ok()?,
                })
            })
            .filter(|section| section.range.compressed_size > 0)
            .collect();
        let loads = (file.elf_program_headers().iter())
            .filter(|header| header.p_type(LittleEndian) == PT_LOAD)
            .take(MAX_SEGMENTS);
        let is_debug_file = file.section_by_name(".text").is_some()
            && !sections.iter().any(|section| section.name == b".text");
        let build_id = (file.build_id().ok().flatten()).filter(|id| id.len() <= MAX_BUILD_ID);
        Some(Self {
            image: image.clone(),
            build_id: build_id.unwrap_or_default().to_vec(),
            entry: file.entry(),
            is_64_bit: file.is_64(),
            is_debug_file,
            segments: match is_debug_file {
                true => segments_as_linked(loads),
                false => loads.map(segment).collect(),
            },
            sections,
        })
    }

    fn find(&self, name: &str) -> Option<&Section> {
        (self.sections.iter()).find(|section| section.name == name.as_bytes())
    }

    pub fn has(&self, name: &str) -> bool {
        self.find(name).is_some()
    }

    pub fn has_dwarf(&self) -> bool {
        self.has(".debug_info")
    }

    pub fn section_address(&self, name: &str) -> Option<u64> {
        Some(self.find(name)?.address)
    }

    /// A section's contents, decompressed.
    pub fn section(&self, name: &str) -> Option<Arc<[u8]>> {
        self.contents(self.find(name)?)
    }

    /// The same for each section of that name. An object file may have several.
    pub fn sections<'a>(&'a self, name: &'a str) -> impl Iterator<Item = Arc<[u8]>> + 'a {
        let mut room = MAX_SECTION;
        (self.sections.iter())
            .filter(move |section| section.name == name.as_bytes())
            .map_while(move |section| {
                room = room.checked_sub(section.range.uncompressed_size)?;
                self.contents(section)
            })
    }

    fn contents(&self, &Section { range, .. }: &Section) -> Option<Arc<[u8]>> {
        let stored = self.image.bytes(range.offset, range.compressed_size)?;
        if range.format == CompressionFormat::None {
            return Some(stored);
        }
        (range.uncompressed_size <= MAX_SECTION).then_some(())?;
        let compressed = CompressedData {
            format: range.format,
            data: &stored,
            uncompressed_size: range.uncompressed_size,
        };
        Some(compressed.decompress().ok()?.into())
    }

    /// What the program has in memory at a link address.
    pub fn loaded_bytes(&self, address: u64, length: u64) -> Option<Arc<[u8]>> {
        let offset = self.segments.iter().find_map(|it| it.offset_of(address))?;
        self.image.bytes(offset, length)
    }

    /// The symbols that Fedora and Android leave in a stripped program.
    pub fn mini_debug_info(&self) -> Option<Self> {
        let packed = self.section(".gnu_debugdata")?;
        let stream = liblzma::stream::Stream::new_stream_decoder(MAX_MINI_DEBUG_INFO, 0).ok()?;
        let mut bytes = Vec::new();
        liblzma::read::XzDecoder::new_stream(&packed[..], stream)
            .take(MAX_MINI_DEBUG_INFO)
            .read_to_end(&mut bytes)
            .ok()?;
        Self::parse(bytes.into())
    }
}

fn segment(header: &impl ProgramHeader<Endian = LittleEndian>) -> Segment {
    Segment {
        offset: header.p_offset(LittleEndian).into(),
        address: header.p_vaddr(LittleEndian).into(),
        size: header.p_filesz(LittleEndian).into(),
    }
}

/// objcopy gives a debug file's segments new offsets. In the program, the linker had put each at the
/// first offset after the one before that agrees with its address.
fn segments_as_linked<'a, Header: ProgramHeader<Endian = LittleEndian> + 'a>(
    loads: impl Iterator<Item = &'a Header>,
) -> Vec<Segment> {
    let mut end = 0;
    let place = |header: &Header| {
        let address: u64 = header.p_vaddr(LittleEndian).into();
        let alignment = header.p_align(LittleEndian).into().max(1);
        let offset = (address.wrapping_sub(end) % alignment).wrapping_add(end);
        let size = header.p_memsz(LittleEndian).into();
        end = offset.wrapping_add(size);
        Segment {
            offset,
            address,
            size,
        }
    };
    loads.map(place).collect()
}
