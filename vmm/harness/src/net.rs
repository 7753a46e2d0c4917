//! A network that sends each frame back, and a driver for its device.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;

use virtio_bindings::virtio_config::VIRTIO_F_VERSION_1;
use vmm::virtio::{Device, Frames, Net, Wire};

use crate::driver::Driver;

pub const NET_MTU: u16 = 600;

pub struct Mirror {
    pub seen: Frames,
    bell: (UnixStream, UnixStream),
}

impl Wire for Mirror {
    fn bell(&self) -> BorrowedFd<'_> {
        self.bell.0.as_fd()
    }

    fn answer_bell(&mut self) -> io::Result<()> {
        unreachable!("nobody rings it")
    }

    fn exchange(&mut self, from_guest: &Frames, to_guest: Option<&mut Frames>) -> bool {
        let longest = 14 + usize::from(NET_MTU);
        assert!(from_guest.lengths.iter().all(|&length| length <= longest));
        assert_eq!(
            from_guest.lengths.iter().sum::<usize>(),
            from_guest.bytes.len()
        );
        self.seen = from_guest.clone();
        to_guest
            .into_iter()
            .for_each(|it| it.clone_from(from_guest));
        false
    }
}

/// Runs `drive` with a device whose driver has accepted `features`, and then one round of its worker.
pub fn with_net(features: u64, drive: impl FnOnce(&Driver<Net>)) -> (Driver<Net>, Mirror) {
    let (net, worker) = Net::new([2, 0, 0, 0, 0, 1], NET_MTU);
    let features = features & net.features() | 1 << VIRTIO_F_VERSION_1;
    let driver = Driver::new(net);
    assert!(driver.negotiate(features));
    drive(&driver);
    driver.transport.unplug();
    let mut mirror = Mirror {
        seen: Frames::default(),
        bell: UnixStream::pair().unwrap(),
    };
    worker.run(&driver.transport, &mut mirror);
    (driver, mirror)
}

/// Runs one hostile script, at which the device may neither panic nor hang.
pub fn abuse_net(script: &[u8]) {
    let (&[low, high, room], script) = script.split_first_chunk().unwrap_or((&[0; 3], &[]));
    with_net(u16::from_le_bytes([low, high]).into(), |driver| {
        driver.offer_buffers(0, &[room.into(); 8]);
        driver.offer(1, &[7; 300], 0);
        driver.damage(script);
    });
}
