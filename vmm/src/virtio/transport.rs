//! The registers of virtio over MMIO, version 2.

use std::sync::Mutex;

use virtio_bindings::virtio_config::{
    VIRTIO_CONFIG_S_DRIVER_OK, VIRTIO_CONFIG_S_FEATURES_OK, VIRTIO_F_VERSION_1,
};
use virtio_bindings::virtio_mmio::*;
use virtio_bindings::virtio_ring::VIRTIO_RING_F_INDIRECT_DESC;
use virtio_queue::QueueT;

use super::{Device, Queues};
use crate::interrupt::InterruptLine;
use crate::memory::GuestRam;
use crate::running::lock;

const MAGIC: u32 = u32::from_le_bytes(*b"virt");
const VERSION: u32 = 2;
const COMMON_FEATURES: u64 = 1 << VIRTIO_F_VERSION_1 | 1 << VIRTIO_RING_F_INDIRECT_DESC;

/// A window of registers.
pub trait MmioDevice: Send + Sync {
    fn read(&self, offset: u32, data: &mut [u8]);
    fn write(&self, offset: u32, data: &[u8]);
}

/// A device as the guest sees it.
pub struct Transport<D>(Mutex<State<D>>);

struct State<D> {
    device: D,
    queues: Queues,
    line: Box<dyn InterruptLine>,
    registers: Registers,
}

#[derive(Default)]
struct Registers {
    status: u32,
    interrupt_status: u32,
    selected_queue: usize,
    selected_features: u32,
    selected_wanted_features: u32,
    /// In two halves. The driver sets them one by one, and then asks for them all.
    wanted_features: [u32; 2],
}

fn offer(device: &impl Device) -> u64 {
    device.features() | COMMON_FEATURES
}

impl<D: Device> Transport<D> {
    pub fn new(device: D, ram: &GuestRam, line: Box<dyn InterruptLine>) -> Self {
        let queues = Queues::new(ram.clone(), D::QUEUES, D::QUEUE_SIZE, offer(&device));
        Self(Mutex::new(State {
            device,
            queues,
            line,
            registers: Registers::default(),
        }))
    }

    /// Makes the device's worker, if it has one, return once it has served what was asked for.
    pub fn unplug(&self) {
        if let Some(doorbell) = lock(&self.0).device.doorbell() {
            doorbell.unplug();
        }
    }

    /// Works on the device from any thread, then interrupts the guest if buffers were used.
    pub(super) fn with<T>(&self, work: impl FnOnce(&mut D, &mut Queues) -> T) -> T {
        let state = &mut *lock(&self.0);
        let result = work(&mut state.device, &mut state.queues);
        if state.queues.take_interrupt() {
            state.registers.interrupt_status |= VIRTIO_MMIO_INT_VRING;
            state.line.pulse();
        }
        result
    }
}

impl<D: Device> MmioDevice for Transport<D> {
    fn read(&self, offset: u32, data: &mut [u8]) {
        let mut state = lock(&self.0);
        data.fill(0);
        if let Some(offset) = offset.checked_sub(VIRTIO_MMIO_CONFIG) {
            let space = state.device.config_space();
            let bytes = space.iter().skip(offset as usize);
            data.iter_mut()
                .zip(bytes)
                .for_each(|(into, byte)| *into = *byte);
        } else if data.len() == 4 {
            data.copy_from_slice(&state.read_register(offset).to_le_bytes());
        }
    }

    fn write(&self, offset: u32, data: &[u8]) {
        let Ok(value) = data.try_into().map(u32::from_le_bytes) else {
            return;
        };
        match offset {
            VIRTIO_MMIO_QUEUE_NOTIFY => {
                self.with(|device, queues| device.notified(value as usize, queues));
            }
            VIRTIO_MMIO_STATUS => {
                if lock(&self.0).set_status(value) {
                    self.with(|device, queues| {
                        (0..D::QUEUES).for_each(|queue| device.notified(queue, queues));
                    });
                }
            }
            _ => lock(&self.0).write_register(offset, value),
        }
    }
}

impl<D: Device> State<D> {
    fn read_register(&mut self, offset: u32) -> u32 {
        let queue = self.queues.get_mut(self.registers.selected_queue);
        match offset {
            VIRTIO_MMIO_MAGIC_VALUE => MAGIC,
            VIRTIO_MMIO_VERSION => VERSION,
            VIRTIO_MMIO_DEVICE_ID => D::TYPE,
            VIRTIO_MMIO_DEVICE_FEATURES => {
                let features = offer(&self.device);
                match self.registers.selected_features {
                    0 => (features & 0xffff_ffff) as u32,
                    1 => (features >> 32) as u32,
                    _ => 0,
                }
            }
            VIRTIO_MMIO_QUEUE_NUM_MAX => queue.map_or(0, |queue| queue.max_size().into()),
            VIRTIO_MMIO_QUEUE_READY => queue.is_some_and(|queue| queue.ready()).into(),
            VIRTIO_MMIO_INTERRUPT_STATUS => self.registers.interrupt_status,
            VIRTIO_MMIO_STATUS => self.registers.status,
            // A length of all ones says that there is no shared memory region.
            VIRTIO_MMIO_SHM_LEN_LOW | VIRTIO_MMIO_SHM_LEN_HIGH => u32::MAX,
            _ => 0,
        }
    }

    fn write_register(&mut self, offset: u32, value: u32) {
        match offset {
            VIRTIO_MMIO_DEVICE_FEATURES_SEL => self.registers.selected_features = value,
            VIRTIO_MMIO_QUEUE_SEL => self.registers.selected_queue = value as usize,
            VIRTIO_MMIO_INTERRUPT_ACK => self.registers.interrupt_status &= !value,
            VIRTIO_MMIO_DRIVER_FEATURES_SEL => self.registers.selected_wanted_features = value,
            VIRTIO_MMIO_DRIVER_FEATURES => {
                let half = self.registers.selected_wanted_features as usize;
                if let Some(half) = self.registers.wanted_features.get_mut(half) {
                    *half = value;
                }
            }
            _ => self.configure_queue(offset, value),
        }
    }

    /// Says whether this ends a hold on the queues.
    fn set_status(&mut self, mut status: u32) -> bool {
        let offered = offer(&self.device);
        let asks_for_features = status & !self.registers.status & VIRTIO_CONFIG_S_FEATURES_OK != 0;
        if status == 0 {
            self.registers = Registers::default();
            self.queues.reset();
            self.queues.features = offered;
        } else if asks_for_features {
            let [low, high] = self.registers.wanted_features.map(u64::from);
            let wanted = high << 32 | low;
            if wanted & !offered == 0 && wanted & 1 << VIRTIO_F_VERSION_1 != 0 {
                self.queues.features = wanted;
            } else {
                status &= !VIRTIO_CONFIG_S_FEATURES_OK;
            }
        }
        self.registers.status = status;
        let running = VIRTIO_CONFIG_S_FEATURES_OK | VIRTIO_CONFIG_S_DRIVER_OK;
        let is_running = status & running == running;
        std::mem::replace(&mut self.queues.is_on_hold, status != 0 && !is_running) && is_running
    }

    fn configure_queue(&mut self, offset: u32, value: u32) {
        let Some(queue) = self.queues.get_mut(self.registers.selected_queue) else {
            return;
        };
        match offset {
            VIRTIO_MMIO_QUEUE_NUM => queue.set_size(u16::try_from(value).unwrap_or(0)),
            VIRTIO_MMIO_QUEUE_READY => queue.set_ready(value == 1),
            VIRTIO_MMIO_QUEUE_DESC_LOW => queue.set_desc_table_address(Some(value), None),
            VIRTIO_MMIO_QUEUE_DESC_HIGH => queue.set_desc_table_address(None, Some(value)),
            VIRTIO_MMIO_QUEUE_AVAIL_LOW => queue.set_avail_ring_address(Some(value), None),
            VIRTIO_MMIO_QUEUE_AVAIL_HIGH => queue.set_avail_ring_address(None, Some(value)),
            VIRTIO_MMIO_QUEUE_USED_LOW => queue.set_used_ring_address(Some(value), None),
            VIRTIO_MMIO_QUEUE_USED_HIGH => queue.set_used_ring_address(None, Some(value)),
            _ => {}
        }
    }
}
