//! Runs one benchmark.

use std::time::{Duration, Instant};

use vmprof_marks::Region;

use super::calibration::{Timing, iterations_for, region_length};

pub enum Run {
    /// One iteration, unmarked.
    Test,
    /// A warm-up, and then the region of this name.
    Region(String),
}

impl Run {
    /// `pass` runs the routine as many times as it is told.
    pub fn measure(&self, mut pass: impl FnMut(u64)) {
        self.measure_with_setup(|iterations| {
            pass(iterations);
            Duration::ZERO
        });
    }

    /// `pass` also returns how much of its time it skipped.
    pub fn measure_with_setup(&self, mut pass: impl FnMut(u64) -> Duration) {
        self.drive(&mut pass);
    }

    /// Not generic, so that the warm-up and the region run the very same code.
    #[inline(never)]
    fn drive(&self, pass: &mut dyn FnMut(u64) -> Duration) {
        let Self::Region(name) = self else {
            pass(1);
            return;
        };
        let iterations = iterations_for(region_length(), |iterations| {
            let start = Instant::now();
            let skipped = pass(iterations);
            let total = start.elapsed();
            Timing { total, skipped }
        });
        let region = Region::begin(name);
        pass(iterations);
        region.end(iterations);
        println!("{name}: {iterations} iterations");
    }
}
