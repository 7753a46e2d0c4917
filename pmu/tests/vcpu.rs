//! A vCPU's counters on simulated time.

use std::io;

use pmu::event::{Counter, Rings};
use pmu::model::Model;
use pmu::{NoSource, Notice, Period, Platform, Request, Sources, Vcpu, VcpuPmu};
use proptest::prelude::*;

const SELECT: u32 = 0xc001_0200;
const COUNT: u32 = 0xc001_0201;
const CYCLES: u64 = 0x53_0076;
const USER_CYCLES: u64 = 0x51_0076;
const KERNEL_CYCLES: u64 = 0x52_0076;
const TICKS_PER_NS: u64 = 2;
const SECOND: u64 = 1_000_000_000;

/// It spends the first 70% of each millisecond in user mode.
#[derive(Default)]
struct Simulated {
    now: u64,
    lvtpc: u32,
    handler_ns: u64,
    in_handler_until: u64,
    nmis: u64,
}

impl Vcpu for Simulated {
    fn cpl(&mut self) -> u8 {
        if self.now % 1_000_000 < 700_000 { 3 } else { 0 }
    }

    fn in_nmi(&mut self) -> io::Result<bool> {
        Ok(self.now < self.in_handler_until)
    }

    fn lvtpc(&mut self) -> io::Result<u32> {
        Ok(self.lvtpc)
    }

    fn inject_nmi(&mut self) -> io::Result<()> {
        self.nmis += 1;
        self.in_handler_until = self.now + self.handler_ns;
        Ok(())
    }
}

fn machine(model: Model, requests: &[Request]) -> (VcpuPmu, Simulated) {
    let platform = Platform {
        sources: Sources::emulated(),
        tsc_khz: 2_000_000,
        kick_signal: 0,
        slow_exits: false,
    };
    let vcpu = Simulated {
        lvtpc: 0x400,
        ..Simulated::default()
    };
    (VcpuPmu::new(platform, Some(model), requests).unwrap(), vcpu)
}

/// Runs until the PMU wants a stop, or the guest exits by itself after `most_ns`.
fn run(pmu: &mut VcpuPmu, vcpu: &mut Simulated, most_ns: u64) {
    let wanted = pmu.start(true).unwrap().map(|time| time.as_nanos());
    let ns = wanted.map_or(most_ns, |ns| ns.min(most_ns.into()).try_into().unwrap());
    vcpu.now += ns;
    if pmu.is_counting() {
        pmu.exited().unwrap();
        pmu.collect(ns, vcpu).unwrap();
    }
}

/// Samples for a second as a driver would, and returns the events that it read.
fn profile(pmu: &mut VcpuPmu, vcpu: &mut Simulated, select: u64, period: u64) -> u64 {
    pmu.write_msr(COUNT, period.wrapping_neg()).unwrap();
    pmu.write_msr(SELECT, select).unwrap();
    let mut events = 0;
    while vcpu.now < SECOND {
        let nmis = vcpu.nmis;
        run(pmu, vcpu, SECOND - vcpu.now);
        let count = pmu.read_msr(COUNT).unwrap();
        assert_eq!(
            count >> 47 == 0,
            vcpu.nmis > nmis,
            "a wrap and its NMI come together"
        );
        if vcpu.nmis > nmis {
            assert!(select != USER_CYCLES || vcpu.cpl() == 3);
            events += period + count;
            pmu.write_msr(COUNT, period.wrapping_neg()).unwrap();
        }
    }
    events
}

#[test]
fn each_period_raises_one_pmi() {
    let (mut pmu, mut vcpu) = machine(Model::AmdCore, &[]);
    let events = profile(&mut pmu, &mut vcpu, CYCLES, 2_000_000);
    assert_eq!(
        (events, vcpu.nmis, pmu.pmis()),
        (SECOND * TICKS_PER_NS, 1_000, 1_000)
    );
    assert_eq!(
        pmu.take_notices(),
        [Notice::TimeForCycles(NoSource::Emulated)]
    );
    assert_eq!(pmu.take_notices(), []);
}

#[test]
fn a_user_mode_counter_overflows_in_user_mode() {
    let (mut pmu, mut vcpu) = machine(Model::AmdCore, &[]);
    let events = profile(&mut pmu, &mut vcpu, USER_CYCLES, 2_000_000);
    let percent = events * 100 / (SECOND * TICKS_PER_NS);
    assert!((65..75).contains(&percent), "{percent}");
}

#[test]
fn a_period_of_one_leaves_the_guest_time_and_loses_no_count() {
    for handler_ns in [10_000, 500_000, 3_000_000] {
        let (mut pmu, mut vcpu) = machine(Model::AmdCore, &[]);
        vcpu.handler_ns = handler_ns;
        let events = profile(&mut pmu, &mut vcpu, CYCLES, 1);
        assert!(
            vcpu.nmis <= 5_001 && vcpu.nmis * handler_ns < SECOND * 2 / 3,
            "{handler_ns}"
        );
        assert!(events > SECOND * TICKS_PER_NS * 99 / 100);
    }
}

#[test]
fn a_masked_or_non_nmi_entry_gets_no_nmi() {
    for lvtpc in [0x1_0400, 0xfe] {
        let (mut pmu, mut vcpu) = machine(Model::AmdCore, &[]);
        vcpu.lvtpc = lvtpc;
        pmu.write_msr(COUNT, 1_000u64.wrapping_neg()).unwrap();
        pmu.write_msr(SELECT, CYCLES).unwrap();
        run(&mut pmu, &mut vcpu, SECOND);
        assert_eq!(
            (pmu.read_msr(COUNT).unwrap() >> 47, vcpu.nmis, pmu.pmis()),
            (0, 0, 0)
        );
    }
}

#[test]
fn exits_from_the_kernel_do_not_skew_the_rings() {
    let (mut pmu, mut vcpu) = machine(Model::AmdCore, &[]);
    pmu.write_msr(SELECT, USER_CYCLES).unwrap();
    pmu.write_msr(SELECT + 2, KERNEL_CYCLES).unwrap();
    while vcpu.now < SECOND {
        let until_kernel_exit = 1_000_000 - (vcpu.now + 200_000) % 1_000_000;
        run(&mut pmu, &mut vcpu, until_kernel_exit);
    }
    let [user, kernel] = [COUNT, COUNT + 2].map(|msr| pmu.read_msr(msr).unwrap());
    assert_eq!(user + kernel, vcpu.now * TICKS_PER_NS);
    assert!(
        (67..73).contains(&(user * 100 / (user + kernel))),
        "{user} {kernel}"
    );
}

#[test]
fn an_event_with_no_source_stands_still_and_is_named() {
    let (mut pmu, mut vcpu) = machine(Model::AmdCore, &[]);
    pmu.write_msr(SELECT, 0x53_00c0).unwrap();
    run(&mut pmu, &mut vcpu, SECOND);
    assert_eq!(pmu.read_msr(COUNT), Ok(0));
    assert_eq!(
        pmu.take_notices()[0].to_string(),
        "the guest asked to count instructions, which will read 0: the emulated host has no PMU"
    );
}

#[test]
fn host_samples_weigh_as_much_as_was_counted() {
    let request = |period| Request {
        counter: Counter::Cycles,
        rings: Rings::Both,
        period: Some(period),
    };
    let requests = [Period::Hertz(100), Period::Events(1)].map(request);
    let (mut pmu, mut vcpu) = machine(Model::Intel, &requests);
    let mut samples = [(0, 0); 2];
    while vcpu.now < SECOND {
        let until_exit = 33_333.min(SECOND - vcpu.now);
        run(&mut pmu, &mut vcpu, until_exit);
        while let Some(overflow) = pmu.next_overflow() {
            samples[overflow.request].0 += 1;
            samples[overflow.request].1 += overflow.weight;
        }
    }
    let total = SECOND * TICKS_PER_NS;
    assert_eq!(samples, [(100, total), (5_000, total)]);
    assert!(pmu.totals().all(|(count, _)| count == total));
    assert!(matches!(
        pmu.take_notices(),
        [_, Notice::PeriodRaised { .. }]
    ));
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_writes_make_pmis_or_notices_unbounded(
        model in prop::sample::select(&[Model::AmdLegacy, Model::AmdCore, Model::Intel]),
        steps in prop::collection::vec((any::<prop::sample::Index>(), any::<u64>(), 0..4usize, 0..400_000u64), 1..300),
    ) {
        let (mut pmu, mut vcpu) = machine(model, &[]);
        let msrs: Vec<_> = model.msrs().iter().cloned().flatten().collect();
        for (which, random, shape, ns) in steps {
            let value = [random, random >> 40, (random % 9).wrapping_neg(), CYCLES][shape];
            let _ = pmu.write_msr(*which.get(&msrs), value);
            run(&mut pmu, &mut vcpu, ns);
        }
        prop_assert!(vcpu.nmis <= 1 + vcpu.now / 200_000);
        prop_assert!(pmu.take_notices().len() <= 16);
    }
}
