//! Recognises a kernel image, takes the ELF out of it, and reads what the ELF says of itself.

use std::borrow::Cow;

use memchr::memmem;
use object::read::elf::{ElfFile64, FileHeader, ProgramHeader};
use object::{LittleEndian, Object, elf};

use crate::KernelConfig;
use crate::compression::Compression;

/// Well above a kernel built with every option on.
const MAX_UNPACKED: usize = 1 << 30;
const MAX_CONFIG: usize = 4 << 20;
const START_KERNEL_MAP: u64 = 0xffff_ffff_8000_0000;
/// The size of `utsname.release`.
const MAX_RELEASE: usize = 64;

/// Fields of the boot protocol's setup header.
mod setup {
    pub const SETUP_SECTS: usize = 0x1f1;
    pub const HEADER: usize = 0x202;
    pub const VERSION: usize = 0x206;
    pub const PAYLOAD_OFFSET: usize = 0x248;
    pub const PAYLOAD_LENGTH: usize = 0x24c;
    pub const FIRST_VERSION_WITH_PAYLOAD: usize = 0x0208;
}

/// Each message continues a sentence that begins with the file's name.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ImageError {
    #[error("is not a Linux kernel")]
    NotAKernel,
    #[error("is not built for x86-64")]
    WrongArchitecture,
    #[error("uses a boot protocol older than 2.08")]
    TooOld,
    #[error("is cut short")]
    Truncated,
    #[error("uses an unknown compression")]
    UnknownCompression,
    #[error("is damaged ({0})")]
    Damaged(String),
}

/// An uncompressed x86-64 kernel.
pub struct Vmlinux<'a> {
    elf: ElfFile64<'a, LittleEndian>,
    /// The loaded bytes, which leave out any debug information.
    segments: Vec<&'a [u8]>,
    release: &'a str,
}

impl<'a> Vmlinux<'a> {
    /// The ELF in a bzImage or in a compressed or plain vmlinux.
    pub fn unpack(image: &[u8]) -> Result<Cow<'_, [u8]>, ImageError> {
        let payload = if is_bzimage(image) {
            bzimage_payload(image)?
        } else {
            image
        };
        match Compression::detect(payload) {
            Some(format) => format
                .unpack(payload, MAX_UNPACKED)
                .map(Cow::Owned)
                .map_err(|cause| ImageError::Damaged(cause.to_string())),
            None if is_elf(payload) => Ok(Cow::Borrowed(payload)),
            None if is_bzimage(image) => Err(ImageError::UnknownCompression),
            None if image.get(0x38..0x3c) == Some(b"ARMd") => Err(ImageError::WrongArchitecture),
            None => Err(ImageError::NotAKernel),
        }
    }

    pub fn parse(bytes: &'a [u8]) -> Result<Self, ImageError> {
        if !is_elf(bytes) {
            return Err(ImageError::NotAKernel);
        }
        let header = elf::FileHeader64::<LittleEndian>::parse(bytes)
            .map_err(|_| ImageError::WrongArchitecture)?;
        if header.e_machine(LittleEndian) != elf::EM_X86_64 {
            return Err(ImageError::WrongArchitecture);
        }
        let loaded = || {
            let headers = header.program_headers(LittleEndian, bytes);
            let headers = headers.unwrap_or_default().iter();
            headers.filter(|segment| segment.p_type(LittleEndian) == elf::PT_LOAD)
        };
        if !loaded().any(|segment| segment.p_vaddr(LittleEndian) >= START_KERNEL_MAP) {
            return Err(ImageError::NotAKernel);
        }
        let segments = loaded()
            .map(|segment| segment.data(LittleEndian, bytes))
            .collect::<Result<Vec<_>, _>>()
            .map_err(|()| ImageError::Truncated)?;
        if segments.iter().map(|data| data.len()).sum::<usize>() > bytes.len() {
            return Err(ImageError::Damaged("its segments overlap".into()));
        }
        let elf = ElfFile64::parse(bytes).map_err(|_| ImageError::Truncated)?;
        let release = segments.iter().find_map(|data| banner_release(data));
        Ok(Self {
            elf,
            release: release.ok_or(ImageError::NotAKernel)?,
            segments,
        })
    }

    /// As `uname -r` prints it.
    pub fn release(&self) -> &'a str {
        self.release
    }

    pub fn build_id(&self) -> Option<&'a [u8]> {
        self.elf.build_id().ok().flatten()
    }

    /// The configuration that `CONFIG_IKCONFIG` embeds.
    pub fn embedded_config(&self) -> Option<KernelConfig> {
        const START: &[u8] = b"IKCFG_ST";
        self.segments.iter().find_map(|data| {
            let packed = &data[memmem::find(data, START)? + START.len()..];
            let text = Compression::Gzip.unpack(packed, MAX_CONFIG).ok()?;
            Some(KernelConfig::parse(&String::from_utf8_lossy(&text)))
        })
    }

    pub(crate) fn has_symbols(&self) -> bool {
        self.elf.symbols().next().is_some()
    }

    pub(crate) fn contains(&self, needle: &[u8]) -> bool {
        let holds = |data: &&[u8]| memmem::find(data, needle).is_some();
        self.segments.iter().any(holds)
    }
}

pub(crate) fn is_bzimage(image: &[u8]) -> bool {
    !is_elf(image) && image.get(setup::HEADER..setup::HEADER + 4) == Some(b"HdrS")
}

pub(crate) fn is_elf(bytes: &[u8]) -> bool {
    bytes.starts_with(b"\x7fELF")
}

fn bzimage_payload(image: &[u8]) -> Result<&[u8], ImageError> {
    let field = |at: usize, width: usize| {
        let bytes = image.get(at..at + width).ok_or(ImageError::Truncated)?;
        let from_top = bytes.iter().rev();
        Ok(from_top.fold(0, |value, &byte| value << 8 | usize::from(byte)))
    };
    if field(setup::VERSION, 2)? < setup::FIRST_VERSION_WITH_PAYLOAD {
        return Err(ImageError::TooOld);
    }
    let setup_sectors = match field(setup::SETUP_SECTS, 1)? {
        0 => 4,
        count => count,
    };
    let start = (setup_sectors + 1) * 512 + field(setup::PAYLOAD_OFFSET, 4)?;
    let end = start + field(setup::PAYLOAD_LENGTH, 4)?;
    image.get(start..end).ok_or(ImageError::Truncated)
}

/// Releases name folders and reach terminals, so only plain ones are believed.
fn banner_release(data: &[u8]) -> Option<&str> {
    const BANNER: &[u8] = b"Linux version ";
    memmem::find_iter(data, BANNER).find_map(|at| {
        let rest = &data[at + BANNER.len()..];
        let length = rest.iter().take(MAX_RELEASE + 1).position(|&b| b == b' ')?;
        let release = &rest[..length];
        let is_plain = |byte: &u8| byte.is_ascii_graphic() && *byte != b'/';
        (release.first()?.is_ascii_digit() && release.iter().all(is_plain))
            .then(|| str::from_utf8(release).ok())?
    })
}
