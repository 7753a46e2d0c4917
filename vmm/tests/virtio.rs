//! The virtio devices, driven with no VM.

use std::sync::atomic::Ordering::Relaxed;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use vmm::virtio::{Channel, FileSystem};
use vmm_harness::{Driver, Echo, RamDisk, abuse_devices, with_disk};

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

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_driver_can_crash_a_device(script in prop::collection::vec(any::<u8>(), 0..400)) {
        abuse_devices(&script);
    }
}
