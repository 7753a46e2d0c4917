//! The guest-physical memory map, the I/O ports and the interrupt pins.
//!
//! | Address | Holds |
//! |---|---|
//! | `0x500` | The boot GDT |
//! | `0x7000` | `boot_params`, with the boot stack above it |
//! | `0x9000` | The boot page tables, which identity-map the first 4 GiB |
//! | `0x2_0000` | The kernel's command line |
//! | `0xe_0000` | ACPI tables, outside usable RAM |
//! | `0x10_0000` | RAM: the kernel, and the initramfs at the top |
//! | `0xc000_0000` | The device hole: virtio, IOAPIC, local APIC, KVM's TSS |
//! | `0x1_0000_0000` | The rest of RAM |

use std::ops::Range;

use vm_memory::GuestAddress;

pub const PAGE_SIZE: u64 = 4096;
pub const HUGE_PAGE_SIZE: u64 = 2 << 20;

pub const BOOT_GDT: GuestAddress = GuestAddress(0x500);
pub const BOOT_PARAMS: GuestAddress = GuestAddress(0x7000);
pub const BOOT_STACK_TOP: GuestAddress = GuestAddress(0x8ff0);
pub const BOOT_PML4: GuestAddress = GuestAddress(0x9000);
pub const COMMAND_LINE: GuestAddress = GuestAddress(0x2_0000);
/// Linux's `COMMAND_LINE_SIZE`, less the terminator.
pub const COMMAND_LINE_MAX: usize = 2047;
pub const CONVENTIONAL_RAM_END: u64 = 0x9_fc00;
pub const ACPI_RSDP: GuestAddress = GuestAddress(0xe_0000);
pub const EXTENDED_RAM_START: u64 = 0x10_0000;

pub const DEVICE_HOLE: Range<u64> = 0xc000_0000..0x1_0000_0000;
pub const VIRTIO_BASE: u32 = 0xd000_0000;
pub const VIRTIO_WINDOW: u32 = 0x1000;
pub const IOAPIC_BASE: u32 = 0xfec0_0000;
pub const LOCAL_APIC_BASE: u32 = 0xfee0_0000;
/// Intel hosts need one page and three pages of address space to emulate real mode.
pub const KVM_IDENTITY_MAP: u64 = 0xfffb_c000;
pub const KVM_TSS: usize = 0xfffb_d000;

pub const COM1_PORTS: Range<u16> = 0x3f8..0x400;
pub const NMI_STATUS_PORT: u16 = 0x61;
pub const I8042_COMMAND_PORT: u16 = 0x64;
pub const ACPI_SLEEP_PORT: u16 = 0x600;
/// The sleep type that `_S5` names.
pub const SLEEP_TYPE_SOFT_OFF: u8 = 5;

pub const IOAPIC_PINS: u32 = 24;
pub const COM1_PIN: u32 = 4;

/// One for each virtio device, in order. The last is free since the machine has no COM2.
pub fn virtio_pins() -> impl Iterator<Item = u32> {
    (COM1_PIN + 1..IOAPIC_PINS).chain([3])
}

/// APIC ids stay below 255, so that the guest needs no interrupt remapping.
pub const MAX_VCPUS: u8 = 254;
