//! Routes the guest's port and memory-mapped accesses to devices.

use std::sync::Arc;

use crate::layout::{
    ACPI_SLEEP_PORT, COM1_PORTS, I8042_COMMAND_PORT, NMI_STATUS_PORT, SLEEP_TYPE_SOFT_OFF,
    VIRTIO_BASE, VIRTIO_WINDOW,
};
use crate::running::End;
use crate::serial::SerialPort;
use crate::virtio::MmioDevice;

const I8042_RESET_CPU: u8 = 0xfe;
const SLEEP_ENABLE: u8 = 1 << 5;
const ENTER_SOFT_OFF: u8 = SLEEP_TYPE_SOFT_OFF << 2 | SLEEP_ENABLE;
const FLOATING_BUS: u8 = 0xff;

pub struct Bus {
    pub serial: SerialPort,
    pub virtio: Vec<Arc<dyn MmioDevice>>,
}

fn com1_register(port: u16) -> Option<u8> {
    COM1_PORTS.contains(&port).then_some((port % 8) as u8)
}

impl Bus {
    pub fn read_port(&self, port: u16, data: &mut [u8]) {
        data.fill(match com1_register(port) {
            Some(register) => self.serial.read(register),
            // All ones would mean a system error behind an NMI, and a busy keyboard controller.
            None if [NMI_STATUS_PORT, I8042_COMMAND_PORT, ACPI_SLEEP_PORT].contains(&port) => 0,
            None => FLOATING_BUS,
        });
    }

    /// Returns how the machine ends, if the write ends it.
    pub fn write_port(&self, port: u16, data: &[u8]) -> Option<End> {
        match (port, data, com1_register(port)) {
            (I8042_COMMAND_PORT, [I8042_RESET_CPU], _) => return Some(End::Reset),
            (ACPI_SLEEP_PORT, [ENTER_SOFT_OFF], _) => return Some(End::PowerOff),
            (_, &[value], Some(register)) => self.serial.write(register, value),
            _ => {}
        }
        None
    }

    fn virtio_at(&self, address: u64) -> Option<(&dyn MmioDevice, u32)> {
        let offset = u32::try_from(address).ok()?.checked_sub(VIRTIO_BASE)?;
        let device = self.virtio.get((offset / VIRTIO_WINDOW) as usize)?;
        Some((&**device, offset % VIRTIO_WINDOW))
    }

    pub fn read_memory(&self, address: u64, data: &mut [u8]) {
        match self.virtio_at(address) {
            Some((device, offset)) => device.read(offset, data),
            None => data.fill(FLOATING_BUS),
        }
    }

    pub fn write_memory(&self, address: u64, data: &[u8]) {
        if let Some((device, offset)) = self.virtio_at(address) {
            device.write(offset, data);
        }
    }
}
