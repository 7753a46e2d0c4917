//! Loads Linux by its 64-bit boot protocol.

use std::io::{Read, Seek, SeekFrom};

use linux_loader::bootparam::{XLF_KERNEL_64, boot_e820_entry, boot_params};
use linux_loader::loader::{BzImage, Elf, KernelLoader};
use vm_memory::{ByteValued, Bytes, GuestAddress, ReadVolatile};

use crate::error::{Error, Result};
use crate::layout::{
    ACPI_RSDP, BOOT_PARAMS, COMMAND_LINE, COMMAND_LINE_MAX, CONVENTIONAL_RAM_END,
    EXTENDED_RAM_START, PAGE_SIZE,
};
use crate::memory::GuestRam;

const BOOT_FLAG: u16 = 0xaa55;
const HEADER_MAGIC: u32 = u32::from_le_bytes(*b"HdrS");
const LOADER_UNDEFINED: u8 = 0xff;
const BZIMAGE_ENTRY_64: u64 = 0x200;
const E820_RAM: u32 = 1;
const E820_RESERVED: u32 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KernelFormat {
    /// Starts at once, at its link address.
    Elf,
    /// Unpacks itself, and may choose a random address and five-level paging.
    BzImage,
}

pub struct BootImage<'a, F> {
    pub format: KernelFormat,
    pub kernel: F,
    pub initramfs: F,
    pub command_line: &'a str,
}

/// Places the kernel, its initramfs and its parameters, and returns the entry point.
pub fn load<F>(ram: &GuestRam, mut image: BootImage<'_, F>) -> Result<GuestAddress>
where
    F: Read + ReadVolatile + Seek,
{
    let mut params = boot_params::default();
    let (entry, kernel_end) = load_kernel(ram, image.format, &mut image.kernel, &mut params)?;
    load_initramfs(ram, &mut image.initramfs, kernel_end, &mut params)?;

    let length = image.command_line.len();
    if length > COMMAND_LINE_MAX {
        return Err(Error::CommandLineTooLong {
            length,
            max: COMMAND_LINE_MAX,
        });
    }
    // Fresh RAM supplies the terminator.
    ram.place(COMMAND_LINE, image.command_line.as_bytes())?;
    params.hdr.cmd_line_ptr = below_4g(COMMAND_LINE.0)?;
    params.hdr.type_of_loader = LOADER_UNDEFINED;
    params.acpi_rsdp_addr = ACPI_RSDP.0;
    describe_memory(ram, &mut params);
    ram.place(BOOT_PARAMS, params.as_slice())?;
    Ok(entry)
}

/// Returns the entry point, and the end of the memory that the kernel takes while it starts.
fn load_kernel<F: Read + ReadVolatile + Seek>(
    ram: &GuestRam,
    format: KernelFormat,
    kernel: &mut F,
    params: &mut boot_params,
) -> Result<(GuestAddress, u64)> {
    let memory = &*ram.regions;
    let floor = Some(GuestAddress(EXTENDED_RAM_START));
    let loaded = match format {
        KernelFormat::Elf => Elf::load(memory, None, kernel, floor),
        KernelFormat::BzImage => BzImage::load(memory, None, kernel, floor),
    }
    .map_err(|cause| Error::Kernel(cause.into()))?;

    let Some(header) = loaded.setup_header else {
        params.hdr.boot_flag = BOOT_FLAG;
        params.hdr.header = HEADER_MAGIC;
        return Ok((loaded.kernel_load, loaded.kernel_end));
    };
    if u32::from(header.xloadflags) & XLF_KERNEL_64 == 0 {
        return Err(Error::Kernel("it has no 64-bit entry point".into()));
    }
    params.hdr = header;
    let unpacked_end = header.pref_address.saturating_add(header.init_size.into());
    Ok((
        GuestAddress(loaded.kernel_load.0 + BZIMAGE_ENTRY_64),
        unpacked_end.max(loaded.kernel_end),
    ))
}

fn load_initramfs<F: ReadVolatile + Seek>(
    ram: &GuestRam,
    initramfs: &mut F,
    kernel_end: u64,
    params: &mut boot_params,
) -> Result<()> {
    let size = initramfs
        .seek(SeekFrom::End(0))
        .map_err(|cause| Error::Kernel(cause.into()))?;
    initramfs
        .rewind()
        .map_err(|cause| Error::Kernel(cause.into()))?;
    let start = (ram.low_end().checked_sub(size))
        .map(|start| start / PAGE_SIZE * PAGE_SIZE)
        .filter(|&start| start >= kernel_end)
        .ok_or(Error::TooLittleMemory)?;
    let size = below_4g(size)?;
    ram.regions
        .read_exact_volatile_from(GuestAddress(start), initramfs, size as usize)
        .map_err(|cause| Error::Kernel(cause.into()))?;
    params.hdr.ramdisk_image = below_4g(start)?;
    params.hdr.ramdisk_size = size;
    Ok(())
}

fn describe_memory(ram: &GuestRam, params: &mut boot_params) {
    let first_mebibyte = [
        (0, CONVENTIONAL_RAM_END, E820_RAM),
        (CONVENTIONAL_RAM_END, EXTENDED_RAM_START, E820_RESERVED),
    ];
    let rest = (ram.extents())
        .map(|(start, size)| (start.max(EXTENDED_RAM_START), start + size, E820_RAM));
    for (start, end, type_) in first_mebibyte.into_iter().chain(rest) {
        params.e820_table[usize::from(params.e820_entries)] = boot_e820_entry {
            addr: start,
            size: end - start,
            type_,
        };
        params.e820_entries += 1;
    }
}

fn below_4g(value: u64) -> Result<u32> {
    u32::try_from(value).map_err(|_| Error::TooLittleMemory)
}
