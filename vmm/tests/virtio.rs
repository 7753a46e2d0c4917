//! The virtio devices, driven with no VM.

use std::io;
use std::sync::atomic::Ordering::Relaxed;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use virtio_bindings::virtio_blk::VIRTIO_BLK_F_FLUSH;
use virtio_bindings::virtio_net::{VIRTIO_NET_F_GUEST_CSUM, VIRTIO_NET_F_MRG_RXBUF};
use vmm::virtio::{Block, Channel, Disk, FileSystem};
use vmm_harness::{Driver, Echo, NET_MTU, RamDisk, abuse_devices, abuse_net, with_disk, with_net};

const VERSION_1: u64 = 1 << 32;
const MERGING: u64 = 1 << VIRTIO_NET_F_MRG_RXBUF;

fn block_request(kind: u32, sector: u64, data: &[u8]) -> Vec<u8> {
    [
        &kind.to_le_bytes()[..],
        &[0; 4],
        &sector.to_le_bytes(),
        data,
    ]
    .concat()
}

#[test]
fn a_fuse_reply_is_cut_to_the_guests_buffer_and_raises_one_interrupt() {
    let driver = Driver::new(FileSystem::new("tag", Echo::default()));
    driver.submit(1, b"request", 4);
    assert_eq!(driver.answer(1), b"requ");
    assert_eq!(driver.pulses.0.load(Relaxed), 1);
}

#[test]
fn the_channel_announces_its_port_and_holds_bytes_until_there_is_a_buffer() {
    let driver = Driver::new(Channel::new(Echo::default()));
    driver.submit(2, &[], 8);
    driver.submit(3, &[0, 0, 0, 0, 0, 0, 1, 0], 0);
    assert_eq!(driver.answer(2), [1, 0, 0, 0, 1, 0, 1, 0]);

    driver.submit(5, b"hello", 0);
    assert_eq!(driver.answer(4), b"");
    driver.submit(4, &[], 64);
    assert_eq!(driver.answer(4), b"hello");
}

#[test]
fn a_disk_is_written_and_read_only_within_its_size() {
    let mut disk = RamDisk(vec![0; 1024]);
    let mut ask = |request: Vec<u8>, room| {
        with_disk(&mut disk, |driver| driver.submit(0, &request, room)).answer(0)
    };
    assert_eq!(ask(block_request(1, 1, &[7; 512]), 1), [0]);
    assert_eq!(
        ask(block_request(0, 1, &[]), 513),
        [&[7; 512][..], &[0]].concat()
    );
    for sector in [2, 1 << 55, u64::MAX] {
        assert_eq!(ask(block_request(1, sector, &[7; 512]), 1), [1]);
    }
    assert_eq!(ask(block_request(99, 0, &[]), 1), [2]);
}

#[test]
fn a_driver_that_wants_what_is_not_offered_or_the_legacy_layout_is_not_served() {
    for (features, is_served) in [(VERSION_1, true), (VERSION_1 | 1, false), (0, false)] {
        let driver = Driver::new(FileSystem::new("tag", Echo::default()));
        driver.set(virtio_bindings::virtio_mmio::VIRTIO_MMIO_STATUS, 1);
        driver.submit(1, b"request", 7);
        assert_eq!(driver.answer(1), b"");
        assert_eq!(driver.negotiate(features), is_served);
        assert_eq!(driver.answer(1) == b"request", is_served);
    }
}

#[test]
fn a_driver_that_asks_for_no_interrupt_gets_none() {
    let driver = Driver::new(FileSystem::new("tag", Echo::default()));
    driver.offer(1, b"request", 7);
    driver.mute(1);
    driver.negotiate(VERSION_1);
    assert_eq!(driver.answer(1), b"request");
    assert_eq!(driver.pulses.0.load(Relaxed), 0);
}

#[test]
fn the_channel_has_no_port_for_a_driver_without_multiport() {
    let driver = Driver::new(Channel::new(Echo::default()));
    assert!(driver.negotiate(VERSION_1));
    driver.submit(2, &[], 8);
    driver.submit(3, &[0, 0, 0, 0, 0, 0, 1, 0], 0);
    assert_eq!(driver.answer(2), b"");
}

#[test]
fn each_write_is_flushed_for_a_driver_that_cannot_ask_for_it() {
    struct Flushes(u32);
    impl Disk for Flushes {
        fn read(&mut self, _: u64, _: &mut [u8]) -> io::Result<()> {
            unreachable!()
        }

        fn write(&mut self, _: u64, _: &[u8]) -> io::Result<()> {
            Ok(())
        }

        fn flush(&mut self) -> io::Result<()> {
            self.0 += 1;
            Ok(())
        }
    }
    for (features, expected) in [(0, 1), (1 << VIRTIO_BLK_F_FLUSH, 0)] {
        let ((block, worker), mut flushes) = (Block::new(512), Flushes(0));
        let driver = Driver::new(block);
        assert!(driver.negotiate(VERSION_1 | features));
        driver.submit(0, &block_request(1, 0, &[7; 512]), 1);
        driver.transport.unplug();
        worker.run(&driver.transport, &mut flushes);
        assert_eq!((driver.answer(0), flushes.0), (vec![0], expected));
    }
}

/// The buffers that a frame of 100 bytes comes back in.
fn mirrored(features: u64, sizes: &[u32]) -> Vec<Vec<u8>> {
    let frame: Vec<u8> = (0..100).collect();
    let (driver, mirror) = with_net(features, |driver| {
        driver.offer_buffers(0, sizes);
        driver.submit(1, &[&[0; 12], &frame[..]].concat(), 0);
    });
    assert_eq!(mirror.seen.bytes, frame);
    let used = driver.used_buffers(0);
    assert!(used.is_empty() || used.concat()[12..] == frame);
    used
}

#[test]
fn a_frame_is_spread_over_buffers_and_marked_as_checked_only_if_the_driver_has_agreed() {
    let header = |flags, count| [flags, 0, 0, 0, 0, 0, 0, 0, 0, 0, count, 0];
    let used = mirrored(MERGING, &[8, 60, 60, 60]);
    assert_eq!(used.iter().map(Vec::len).collect::<Vec<_>>(), [8, 60, 44]);
    assert_eq!(used.concat()[..12], header(0, 3));
    let used = mirrored(1 << VIRTIO_NET_F_GUEST_CSUM, &[200, 200]);
    assert_eq!((used.len(), &used[0][..12]), (1, &header(2, 1)[..]));
    // No part of a frame is ever given alone.
    assert!(mirrored(0, &[60, 60]).is_empty() && mirrored(MERGING, &[60]).is_empty());
}

#[test]
fn a_frame_past_the_mtu_is_dropped() {
    for (excess, passed) in [(0, 1), (1, 0)] {
        let frame = vec![0; 12 + 14 + usize::from(NET_MTU) + excess];
        let (_, mirror) = with_net(0, |driver| driver.submit(1, &frame, 0));
        assert_eq!(mirror.seen.lengths.len(), passed);
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_driver_can_crash_a_device(script in prop::collection::vec(any::<u8>(), 0..400)) {
        abuse_devices(&script);
        abuse_net(&script);
    }
}
