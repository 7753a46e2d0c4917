//! Any sequence of MSR accesses and runs, on each model of the PMU.

#![cfg_attr(not(test), no_main)]

use std::io;

use pmu::event::MIN_INTERVAL_NS;
use pmu::model::Model;
use pmu::{Platform, Sources, Vcpu, VcpuPmu};

struct Stopped {
    state: u8,
}

impl Vcpu for Stopped {
    fn cpl(&mut self) -> u8 {
        self.state & 3
    }

    fn in_nmi(&mut self) -> io::Result<bool> {
        Ok(self.state & 4 != 0)
    }

    fn lvtpc(&mut self) -> io::Result<u32> {
        Ok(0x400 | u32::from(self.state & 8) << 13)
    }

    fn inject_nmi(&mut self) -> io::Result<()> {
        assert!(
            self.state & (4 | 8) == 0,
            "an NMI while one is handled, or while masked"
        );
        Ok(())
    }
}

type Step = (u8, u64, u32, u8);

libfuzzer_sys::fuzz_target!(|input: (u8, u32, Vec<Step>)| {
    let (model, tsc_khz, steps) = input;
    let model = [Model::AmdLegacy, Model::AmdCore, Model::Intel][usize::from(model % 3)];
    let msrs: Vec<u32> = model.msrs().iter().cloned().flatten().collect();
    let platform = Platform {
        sources: Sources::emulated(),
        tsc_khz,
        kick_signal: 0,
        slow_exits: false,
    };
    let mut pmu = VcpuPmu::new(platform, Some(model), &[]).unwrap();
    let mut total_ns = 0;
    for (which, value, ns, state) in steps {
        let msr = msrs[usize::from(which) % msrs.len()];
        if pmu.write_msr(msr, value).is_ok() {
            pmu.read_msr(msr).expect("what can be written can be read");
        }
        let run_for = pmu.start(false).unwrap();
        assert!(run_for.is_none_or(|time| !time.is_zero()));
        if pmu.is_counting() {
            pmu.exited().unwrap();
            pmu.collect(ns.into(), &mut Stopped { state }).unwrap();
            total_ns += u64::from(ns);
        }
        assert!(pmu.pmis() <= 1 + total_ns / MIN_INTERVAL_NS);
    }
});
