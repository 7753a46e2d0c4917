//! The sampler on a fake machine, where every tick's fate is known.

mod machine;

use std::iter::repeat_n;
use std::sync::atomic::Ordering::SeqCst;

use guest_walker::End;
use machine::{Doing, Fake, Gathered, STACK, VCPUS, Vcpu};
use pmu::event::Rings;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use sampler::{
    Clock, Firing, Gatherer, Mode, RING_BYTES, SampleFrame, SampleHeader, Sampling, Tally, Target,
    TimerSpec,
};
use walker_harness::synthetic::function_address;

const MS: u64 = 1_000_000;
const TIMER: TimerSpec = TimerSpec {
    event: 0,
    interval_ns: MS,
    rings: Rings::Both,
    every_vcpu: true,
};
const OVERFLOW: Firing = Firing {
    event: 1,
    rings: Rings::Both,
    weight: 7,
    late_ns: 0,
    missed: 0,
    found_the_host: false,
    culprit: None,
};
/// Of samples in the kernel.
const RING_HOLDS: usize =
    RING_BYTES / (size_of::<SampleHeader>() + STACK.len() * size_of::<SampleFrame>());

fn plan() -> Sampling {
    Sampling {
        timers: vec![TIMER],
        cpus: (0..VCPUS).collect(),
        depth: 8,
        ..Sampling::default()
    }
}

fn taken(taken: u64) -> Tally {
    Tally {
        taken,
        ..Tally::default()
    }
}

#[test]
fn a_sample_has_its_stack_its_time_its_lateness_and_its_pause() {
    let sampler = Fake::sampler(plan());
    let mut vcpu = Vcpu::start(&sampler, 1);
    let due_ns = vcpu.deadline_ns.unwrap();
    vcpu.stop_ns = 40;
    vcpu.tick(Doing::Kernel, 300);

    let gathered = Gathered::of(&sampler);
    let [(header, offsets)] = &gathered.samples[..] else {
        panic!("{} samples", gathered.samples.len())
    };
    assert_eq!(
        *offsets,
        STACK.map(|(it, offset)| function_address(it) + offset)
    );
    assert_eq!(
        (header.cpu, header.mode, header.end()),
        (1, Mode::Kernel, End::Complete)
    );
    assert_eq!(
        (header.time_ns, header.late_ns, header.weight),
        (due_ns + 300, 300, MS)
    );
    assert_eq!((gathered.tally, gathered.pauses_ns), (taken(1), vec![40]));
}

#[test]
fn ticks_that_pass_unserved_are_missed_and_add_no_weight() {
    let sampler = Fake::sampler(plan());
    let mut vcpu = Vcpu::start(&sampler, 0);
    vcpu.tick(Doing::Kernel, 3 * MS + 5);
    vcpu.tick(Doing::Kernel, 0);
    let gathered = Gathered::of(&sampler);
    assert_eq!(
        gathered.each(|it| (it.late_ns, it.weight)),
        [(3 * MS + 5, MS), (0, MS)]
    );
    assert_eq!(
        gathered.tally,
        Tally {
            missed_ticks: 3,
            ..taken(2)
        }
    );
}

#[test]
fn however_slow_samples_are_the_guest_runs_between_them() {
    let sampler = Fake::sampler(Sampling {
        min_run_ns: 900,
        ..plan()
    });
    let mut vcpu = Vcpu::start(&sampler, 0);
    vcpu.stop_ns = 5 * MS;
    for _ in 0..10 {
        vcpu.tick(Doing::Kernel, 0);
        assert_eq!(vcpu.deadline_ns, Some(sampler.machine().now_ns() + 900));
    }
}

#[test]
fn a_pause_takes_and_misses_nothing_and_a_delay_is_kept() {
    let sampler = Fake::sampler(plan());
    let (mut vcpu, machine) = (Vcpu::start(&sampler, 0), sampler.machine());
    let kicks = machine.kicks.load(SeqCst);
    sampler.measure_from(None);
    sampler.measure_from(None);
    assert_eq!(machine.kicks.load(SeqCst), kicks + 1);
    vcpu.tick(Doing::Kernel, 50 * MS);
    assert_eq!(vcpu.deadline_ns, None);

    sampler.measure_from(Some(80 * MS));
    vcpu.kick(Doing::Kernel, []);
    assert_eq!(vcpu.deadline_ns, Some(80 * MS));
    vcpu.tick(Doing::Kernel, 0);
    vcpu.tick(Doing::Kernel, 0);
    let gathered = Gathered::of(&sampler);
    assert_eq!(gathered.each(|it| (it.time_ns - 1) / MS), [80]);
    assert_eq!(gathered.tally, taken(1));
}

#[test]
fn a_full_ring_loses_and_counts_until_it_is_emptied_and_spares_the_others() {
    let sampler = Fake::sampler(plan());
    let mut vcpus = [0, 1].map(|cpu| Vcpu::start(&sampler, cpu));
    vcpus[0].kick(Doing::Kernel, repeat_n(OVERFLOW, RING_HOLDS + 10));
    vcpus[1].kick(Doing::Kernel, [OVERFLOW]);
    let full = Gathered::of(&sampler);
    assert_eq!(full.samples.len(), RING_HOLDS + 1);
    assert_eq!(
        full.tally,
        Tally {
            lost: 10,
            ..taken(RING_HOLDS as u64 + 11)
        }
    );
    vcpus[0].kick(Doing::Kernel, [OVERFLOW]);
    let emptied = Gathered::of(&sampler);
    assert_eq!((emptied.samples.len(), emptied.tally), (1, taken(1)));
}

#[test]
fn idle_samples_and_those_of_another_ring_are_counted_but_not_kept() {
    let timers = vec![TimerSpec {
        rings: Rings::User,
        ..TIMER
    }];
    let sampler = Fake::sampler(Sampling { timers, ..plan() });
    let mut vcpu = Vcpu::start(&sampler, 0);
    for doing in [Doing::Kernel, Doing::User, Doing::Nothing, Doing::Nothing] {
        vcpu.tick(doing, 0);
    }
    let gathered = Gathered::of(&sampler);
    assert_eq!(gathered.each(|it| it.mode), [Mode::User]);
    assert_eq!(
        gathered.tally,
        Tally {
            idle: 2,
            filtered: 1,
            ..taken(4)
        }
    );
}

#[test]
fn on_a_clock_of_instructions_a_slow_stop_is_the_hosts_and_a_sleep_needs_no_timer() {
    let sampler = Fake::sampler(Sampling {
        longest_stop_ns: Some(8000),
        ..plan()
    });
    let mut vcpu = Vcpu::start(&sampler, 0);
    vcpu.tick(Doing::Kernel, 4000);
    vcpu.tick(Doing::Kernel, 9000);
    assert_eq!(
        Gathered::of(&sampler).tally,
        Tally {
            host_ticks: 1,
            ..taken(1)
        }
    );

    vcpu.tick(Doing::Nothing, 0);
    assert_eq!(vcpu.deadline_ns, None);
    vcpu.tick(Doing::Kernel, 100 * MS);
    let Gathered { samples, tally, .. } = Gathered::of(&sampler);
    assert!((100..=101).contains(&tally.idle), "{tally:?}");
    // The moment of waking can itself meet a tick.
    assert!(samples.len() <= 1);
    assert_eq!(
        (tally.taken, tally.missed_ticks),
        (tally.idle + samples.len() as u64, 0)
    );
}

#[test]
fn a_dump_has_each_vcpu_while_it_runs_and_once_it_has_ended() {
    let sampler = Fake::sampler(Sampling::default());
    let mut vcpus = [0, 1].map(|cpu| Vcpu::start(&sampler, cpu));
    let doings = [Doing::Kernel, Doing::User];
    let (mut running, mut ended) = (Gathered::default(), Gathered::default());
    std::thread::scope(|scope| {
        let asking = scope.spawn(|| Gatherer::new(&sampler).dump_running(&mut running));
        while !asking.is_finished() {
            (vcpus.iter_mut().zip(doings)).for_each(|(vcpu, doing)| vcpu.kick(doing, []));
        }
    });
    (vcpus.iter_mut().zip(doings)).for_each(|(vcpu, mut doing)| vcpu.sampler.finished(&mut doing));
    Gatherer::new(&sampler).dump_ended(&mut ended);
    for dump in [running, ended] {
        let mut found = dump.each(|it| (it.cpu, it.mode));
        found.sort_by_key(|&(cpu, _)| cpu);
        assert_eq!(found, [(0, Mode::Kernel), (1, Mode::User)]);
    }
}

#[derive(Clone, Debug)]
enum Step {
    Tick {
        cpu: usize,
        doing: Doing,
        late_ns: u64,
        stop_ns: u64,
    },
    Overflows {
        cpu: usize,
        doing: Doing,
        count: usize,
    },
    Measure(bool),
    Gather,
}

fn doing() -> impl Strategy<Value = Doing> {
    select(&[Doing::Kernel, Doing::User, Doing::Nothing][..])
}

fn tick(vcpus: u8) -> impl Strategy<Value = Step> {
    let ns = || prop_oneof![0..6000_u64, 0..4 * MS];
    (0..usize::from(vcpus), doing(), ns(), ns()).prop_map(|(cpu, doing, late_ns, stop_ns)| {
        Step::Tick {
            cpu,
            doing,
            late_ns,
            stop_ns,
        }
    })
}

fn step() -> impl Strategy<Value = Step> {
    let count = prop_oneof![9 => 1..3_usize, 1 => Just(RING_HOLDS)];
    prop_oneof![
        20 => tick(VCPUS),
        3 => (0..usize::from(VCPUS), doing(), count).prop_map(|(cpu, doing, count)| Step::Overflows { cpu, doing, count }),
        1 => any::<bool>().prop_map(Step::Measure),
        1 => Just(Step::Gather),
    ]
}

prop_compose! {
    fn any_plan()(
        rings in select(&[Rings::Both, Rings::User, Rings::Kernel][..]),
        target in select(&[Target::WholeGuest, Target::WholeGuest, Target::Command][..]),
        longest_stop_ns in proptest::option::of(Just(8000)),
        keep_idle: bool,
        seed: u64,
    ) -> Sampling {
        let timers = vec![TimerSpec { rings, ..TIMER }];
        Sampling { timers, target, longest_stop_ns, keep_idle, seed, min_run_ns: 20_000, ..plan() }
    }
}

/// Also returns how long it took.
fn play(plan: Sampling, steps: Vec<Step>) -> (Gathered, u64) {
    let sampler = Fake::sampler(plan);
    let mut vcpus = [0, 1].map(|cpu| Vcpu::start(&sampler, cpu));
    let (mut gatherer, mut gathered) = (Gatherer::new(&sampler), Gathered::default());
    for step in steps {
        match step {
            Step::Tick {
                cpu,
                doing,
                late_ns,
                stop_ns,
            } => {
                vcpus[cpu].stop_ns = stop_ns;
                vcpus[cpu].tick(doing, late_ns);
            }
            Step::Overflows { cpu, doing, count } => {
                vcpus[cpu].kick(doing, repeat_n(OVERFLOW, count))
            }
            Step::Measure(on) => sampler.measure_from(on.then_some(0)),
            Step::Gather => gathered.add(&mut gatherer),
        }
    }
    gathered.add(&mut gatherer);
    (gathered, sampler.machine().now_ns())
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn taken_is_written_plus_idle_plus_filtered_plus_lost(
        plan in any_plan(),
        steps in prop::collection::vec(step(), 0..200),
    ) {
        let (Gathered { samples, tally, .. }, _) = play(plan, steps);
        let written = samples.len() as u64;
        prop_assert_eq!(tally.taken, written + tally.idle + tally.filtered + tally.lost);
    }

    #[test]
    fn every_tick_is_taken_or_missed_or_the_hosts(
        plan in any_plan(),
        mut steps in prop::collection::vec(tick(1), 0..200),
    ) {
        steps.push(Step::Tick { cpu: 0, doing: Doing::Kernel, late_ns: 0, stop_ns: 0 });
        let (Gathered { tally, .. }, elapsed_ns) = play(plan, steps);
        let ticks = tally.taken + tally.missed_ticks + tally.host_ticks;
        // The last interval's tick may be early or yet to come.
        prop_assert!(ticks.abs_diff(elapsed_ns / MS) <= 1, "{tally:?} in {elapsed_ns} ns");
    }
}
