//! The ACPI tables of a hardware-reduced machine: its processors, serial port and virtio devices.

use acpi_tables::fadt::{FADTBuilder, Flags};
use acpi_tables::gas::{AccessSize, AddressSpace, GAS};
use acpi_tables::madt::{
    EnabledStatus, IoApic, LocalInterruptController, MADT, ProcessorLocalApic,
};
use acpi_tables::rsdp::Rsdp;
use acpi_tables::sdt::Sdt;
use acpi_tables::xsdt::XSDT;
use acpi_tables::{Aml, aml};

use crate::layout::{
    ACPI_RSDP, ACPI_SLEEP_PORT, COM1_PIN, COM1_PORTS, IOAPIC_BASE, LOCAL_APIC_BASE,
    SLEEP_TYPE_SOFT_OFF, VIRTIO_BASE, VIRTIO_WINDOW, virtio_pins,
};

const OEM: [u8; 6] = *b"VMPROF";
const OEM_TABLE: [u8; 8] = *b"VMPROF  ";
const OEM_REVISION: u32 = 1;

// The 8042 bit stays clear, which spares the guest a two-second probe.
const BOOT_ARCH_NO_VGA: u16 = 1 << 2;
const BOOT_ARCH_NO_CMOS_RTC: u16 = 1 << 5;

/// All tables, laid out for [`ACPI_RSDP`].
pub fn tables(vcpus: u8, virtio_devices: usize) -> Vec<u8> {
    let mut image = vec![0; Rsdp::len()];
    let mut append = |table: &dyn Aml| {
        image.resize(image.len().next_multiple_of(16), 0);
        let address = ACPI_RSDP.0 + image.len() as u64;
        table.to_aml_bytes(&mut image);
        address
    };
    let dsdt = append(&dsdt(virtio_devices));
    let mut xsdt = XSDT::new(OEM, OEM_TABLE, OEM_REVISION);
    xsdt.add_entry(append(&fadt(dsdt)));
    xsdt.add_entry(append(&madt(vcpus)));
    let mut rsdp = Vec::new();
    Rsdp::new(OEM, append(&xsdt)).to_aml_bytes(&mut rsdp);
    image[..rsdp.len()].copy_from_slice(&rsdp);
    image
}

fn fadt(dsdt: u64) -> impl Aml {
    let sleep_register = GAS::new(
        AddressSpace::SystemIo,
        8,
        0,
        AccessSize::ByteAccess,
        ACPI_SLEEP_PORT.into(),
    );
    let mut fadt = FADTBuilder::new(OEM, OEM_TABLE, OEM_REVISION)
        .dsdt_64(dsdt)
        .flag(Flags::HwReducedAcpi);
    fadt.iapc_boot_arch = (BOOT_ARCH_NO_VGA | BOOT_ARCH_NO_CMOS_RTC).into();
    fadt.sleep_control_reg = sleep_register;
    fadt.sleep_status_reg = sleep_register;
    fadt.finalize()
}

fn madt(vcpus: u8) -> MADT {
    let local_apic = LocalInterruptController::Address(LOCAL_APIC_BASE);
    let mut madt = MADT::new(OEM, OEM_TABLE, OEM_REVISION, local_apic);
    for id in 0..vcpus {
        madt.add_structure(ProcessorLocalApic::new(id, id, EnabledStatus::Enabled));
    }
    madt.add_structure(IoApic::new(0, IOAPIC_BASE, 0));
    madt
}

fn dsdt(virtio_devices: usize) -> Sdt {
    let mut body = Vec::new();
    // Hardware-reduced machines map no ISA interrupts, so COM1 has to be declared.
    let com1_ports = aml::IO::new(COM1_PORTS.start, COM1_PORTS.start, 1, 8);
    device(
        &mut body,
        "COM1",
        &aml::EISAName::new("PNP0501"),
        0,
        &com1_ports,
        COM1_PIN,
    );
    for (index, pin) in (0..).zip(virtio_pins()).take(virtio_devices) {
        let window =
            aml::Memory32Fixed::new(true, VIRTIO_BASE + index * VIRTIO_WINDOW, VIRTIO_WINDOW);
        device(
            &mut body,
            &format!("V{index:03}"),
            &"LNRO0005",
            index,
            &window,
            pin,
        );
    }
    aml::Name::new(
        "_S5_".into(),
        &aml::Package::new(vec![&SLEEP_TYPE_SOFT_OFF]),
    )
    .to_aml_bytes(&mut body);

    let mut dsdt = Sdt::new(*b"DSDT", 36, 2, OEM, OEM_TABLE, OEM_REVISION);
    dsdt.append_slice(&body);
    dsdt
}

fn device(body: &mut Vec<u8>, name: &str, hid: &dyn Aml, uid: u32, registers: &dyn Aml, pin: u32) {
    let (consumer, edge_triggered, active_low, shared) = (true, true, false, false);
    let interrupt = aml::Interrupt::new(consumer, edge_triggered, active_low, shared, pin);
    aml::Device::new(
        format!("_SB_.{name}").as_str().into(),
        vec![
            &aml::Name::new("_HID".into(), hid),
            &aml::Name::new("_UID".into(), &uid),
            &aml::Name::new(
                "_CRS".into(),
                &aml::ResourceTemplate::new(vec![registers, &interrupt]),
            ),
        ],
    )
    .to_aml_bytes(body);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::layout::{EXTENDED_RAM_START, MAX_VCPUS};

    #[test]
    fn the_largest_machine_fits_below_one_mebibyte() {
        let image = tables(MAX_VCPUS, virtio_pins().count());
        assert!(image.starts_with(b"RSD PTR "));
        assert!(ACPI_RSDP.0 + (image.len() as u64) < EXTENDED_RAM_START);
    }
}
