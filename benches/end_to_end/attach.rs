//! What `attach` costs a guest under QEMU.
//!
//! The machine around them has one CPU and counts instructions. So the figures hold all of vmprof's work,
//! even that which another core would do.

use crate::numbers;
use crate::support::foreign::ForeignHost;
use crate::support::{Scratch, workload};

const RATES: [u32; 2] = [99, 1000];

pub fn slowdown(scratch: &Scratch) {
    std::fs::copy(workload("timed_loop.py"), scratch.path("loop.py")).unwrap();
    let rates = RATES.map(|it| it.to_string()).join(" ");
    // The quickest of three has no program read beside it, and no polling goes on beside any.
    let seconds = numbers(
        &ForeignHost::new(scratch, "6.12", &["loop", "loop.py"]).run(&format!(
            "start_qemu -m 5G
        guest 'echo 0 >/proc/sys/kernel/randomize_va_space'
        measure() {{
            for command in loop 'PYTHONHASHSEED=0 /usr/bin/python3 -S /bin/loop.py'; do
                echo \"for run in 1 2 3; do sleep 0.5; $command; done >/tmp/seconds\" >/keyboard
                sleep 8
                guest 'sort /tmp/seconds | head -n 1'
            done
        }}
        measure
        for rate in {rates}; do
            attach_as $rate -U -F $rate; measure; kill -INT $attached; wait $attached
        done"
        )),
    );
    let (alone, attached) = seconds.split_at(2);
    for (rate, seconds) in RATES.iter().zip(attached.chunks(2)) {
        let [c, python] = [0, 1].map(|it| 100.0 * (seconds[it] / alone[it] - 1.0));
        let info = scratch
            .vmprof(&["info", "-i", &format!("{rate}.data")])
            .ok()
            .text();
        let pauses = info
            .lines()
            .find_map(|it| it.strip_prefix("Pauses"))
            .unwrap();
        println!(
            "{rate} Hz: C {c:+.2}%, Python {python:+.2}%; pauses: {}",
            pauses.trim()
        );
    }
}
