//! Long random work on files, and a server on a busy host.

use crate::support::files::assert_same_as_on_the_host;
use crate::support::{Scratch, under_load, workload};

#[test]
fn random_operations_on_files_end_as_they_do_on_the_host() {
    for seed in 10..14 {
        for options in [
            &["--kernel", "6.1"][..],
            &["--vcpus", "2"],
            &["--deterministic"],
        ] {
            assert_same_as_on_the_host(seed, 20_000, options);
        }
    }
}

/// On the wall clock, a busy host leaves such a guest little time between its timers.
#[test]
fn a_server_that_defers_every_packet_finishes_on_a_busy_host() {
    let scratch = Scratch::new();
    std::fs::copy(workload("nginx.conf"), scratch.path("nginx.conf")).unwrap();
    let script = "sysctl -q net.core.netdev_budget=1 net.core.dev_weight=1
        nginx -p . -c nginx.conf; ab -q -c 16 -n 4000 http://127.0.0.1:8080/";
    let options = [
        "--kernel",
        "6.1",
        "--duration",
        "10s",
        "-U",
        "sh",
        "-ec",
        script,
    ];
    let (ran, _) = under_load(|| scratch.record(&options));
    assert!(
        ran.text().contains("Complete requests:      4000"),
        "{}",
        ran.text()
    );
}
