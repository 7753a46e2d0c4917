//! The simulator on traces whose counts are known, with no emulator.

use std::cell::Cell;
use std::collections::VecDeque;

use proptest::prelude::*;
use simulator::{
    Access, Alarm, Block, Board, Culprit, Emulator, Ending, Event, Geometry, Instruction, Mode,
    Modes, Setup, Shape, Simulator, Transfer,
};

const BOTH: Modes = Modes {
    user: true,
    kernel: true,
};
const USER: Modes = Modes {
    user: true,
    kernel: false,
};
/// Code's virtual addresses are this much above its physical ones.
const SLIDE: u64 = 0x5555_0000_0000;

#[derive(Default)]
struct Cpu {
    rip: Cell<u64>,
    stops: Cell<u32>,
}

impl Emulator for &Cpu {
    fn code_address(self) -> Option<u64> {
        Some(self.rip.get())
    }

    fn stop(self) {
        self.stops.set(self.stops.get() + 1);
    }
}

#[derive(Clone, Copy, Debug)]
struct Touch {
    bytes: u64,
    is_store: bool,
    /// Added to an address, it gives the physical one.
    shift: u64,
}

impl Access for Touch {
    fn bytes(self) -> u64 {
        self.bytes
    }

    fn is_store(self) -> bool {
        self.is_store
    }

    fn physical(self, address: u64) -> Option<u64> {
        Some(address + self.shift)
    }

    fn distance(self) -> u64 {
        4
    }
}

const LOAD: Touch = Touch {
    bytes: 8,
    is_store: false,
    shift: 0,
};

/// Four instructions of four bytes. The second loads, and the third stores.
#[derive(Clone, Copy)]
struct Code(u64, &'static Block);

fn code_in(mode: Mode, at: u64, ending: Ending) -> Code {
    let instruction = |(loads, stores)| Instruction {
        bytes: 4,
        loads,
        stores,
    };
    let instructions = [(0, 0), (1, 0), (0, 1), (0, 0)].map(instruction).into();
    Code(
        at,
        Box::leak(Box::new(Block::new(at, mode, instructions, ending))),
    )
}

fn code(at: u64, ending: Ending) -> Code {
    code_in(Mode::User, at, ending)
}

struct Machine {
    simulator: Simulator<'static>,
    board: &'static Board,
    cpu: Cpu,
    vcpu: u8,
}

impl Machine {
    fn new(geometry: Geometry) -> Self {
        let board = Box::leak(Box::default());
        let mut simulator = Simulator::new(geometry, board);
        simulator.resume(0);
        Self {
            simulator,
            board,
            cpu: Cpu::default(),
            vcpu: 0,
        }
    }

    fn run(&mut self, trace: impl IntoIterator<Item = Code>) {
        for Code(at, block) in trace {
            self.cpu.rip.set(at + SLIDE);
            match block.lines().count() {
                1 => self.simulator.enter::<1, true>(block, &self.cpu),
                _ => self.simulator.enter::<2, true>(block, &self.cpu),
            }
        }
    }

    fn touch(&mut self, address: u64, touch: Touch) {
        let reach = u8::try_from(touch.bytes - 1).unwrap();
        self.simulator.access(address, reach, touch, &self.cpu);
    }

    fn switch_to(&mut self, vcpu: u8) {
        self.simulator.suspend(0);
        self.simulator.resume(vcpu);
        self.vcpu = vcpu;
    }

    fn count(&mut self, event: Event) -> u64 {
        self.switch_to(self.vcpu);
        self.board.panel(self.vcpu).count(event, BOTH)
    }

    /// Runs until the `nth` event from now, in user mode. Also returns how many blocks that took.
    fn culprit(
        &mut self,
        event: Event,
        nth: u64,
        trace: impl IntoIterator<Item = Code>,
    ) -> (Culprit, usize) {
        self.simulator.suspend(0);
        let panel = self.board.panel(0);
        panel.prepare(1);
        let at = panel.count(event, USER) + nth;
        let alarm = panel
            .set_alarm(Alarm {
                event,
                modes: USER,
                at,
            })
            .unwrap();
        self.simulator.resume(0);
        let mut trace = trace.into_iter();
        let blocks = std::iter::from_fn(|| {
            (self.cpu.stops.take() == 0).then(|| self.run([trace.next().unwrap()]))
        })
        .count();
        self.simulator.suspend(0);
        (panel.culprit(alarm).unwrap(), blocks)
    }
}

/// The textbook cache: each set is a list in order of use.
struct Reference(Vec<VecDeque<u64>>, usize);

impl Reference {
    fn new(shape: Shape) -> Self {
        let sets = shape.bytes() / 64 / u64::from(shape.ways());
        Self(
            (0..sets).map(|_| VecDeque::new()).collect(),
            shape.ways() as usize,
        )
    }

    fn misses(&mut self, line: u64) -> bool {
        let index = usize::try_from(line).unwrap() % self.0.len();
        let set = &mut self.0[index];
        let misses = !set.contains(&line);
        set.retain(|&other| other != line);
        set.push_front(line);
        set.truncate(self.1);
        misses
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        ..ProptestConfig::default()
    })]

    #[test]
    fn the_caches_miss_as_the_textbooks_do(
        ways in 1..5u32,
        sets in 1..4u32,
        steps in prop::collection::vec((0..40u8, 0..3000u64, 0..5u32), 1..1500),
    ) {
        let shape = |sets: u32| Shape::first_level(u64::from(ways << sets) * 64, ways).unwrap();
        let geometry = Geometry { instructions: shape(sets), data: shape(sets), last_level: shape(sets + 2) };
        let mut machine = Machine::new(geometry);
        let [mut fetches, mut data, mut last] = [geometry.instructions, geometry.data, geometry.last_level].map(Reference::new);
        let blocks: Vec<_> = (0..100).map(|n| code(n * 28, Ending::Jump)).collect();
        let (mut expected, mut shift) = ([0; 4], 0);
        for (kind, address, size) in steps {
            let touch = Touch { bytes: 1 << size, is_store: kind % 2 == 0, shift };
            let (start, bytes, cache, tally) = match kind {
                0 => {
                    shift = address % 3 * 4096;
                    machine.simulator.forget_translations();
                    continue;
                }
                1..10 => {
                    let block = blocks[usize::try_from(address).unwrap() % blocks.len()];
                    machine.run([block]);
                    (block.0, 16, &mut fetches, 2)
                }
                _ => {
                    machine.touch(address, touch);
                    (address + shift, touch.bytes, &mut data, usize::from(touch.is_store))
                }
            };
            let missed = (start / 64..=(start + bytes - 1) / 64).filter(|&line| cache.misses(line));
            let in_last: Vec<_> = missed.map(|line| last.misses(line)).collect();
            // An access to data misses once at most.
            let most = if tally == 2 { usize::MAX } else { 1 };
            expected[tally] += in_last.len().min(most) as u64;
            expected[3] += in_last.iter().filter(|&&misses| misses).count().min(most) as u64;
        }
        let events = [Event::DataLoadMisses, Event::DataStoreMisses, Event::FetchMisses, Event::CacheMisses];
        prop_assert_eq!(events.map(|event| machine.count(event)), expected);
    }

    #[test]
    fn an_alarm_rings_at_its_very_event(nth in 1..100_000u64) {
        let mut machine = Machine::new(Geometry::default());
        let trace = [code(0x1000, Ending::Jump), code_in(Mode::Kernel, 0x2000, Ending::Jump)];
        for (event, in_each_block, distance) in [
            (Event::Instructions, 4, (nth - 1) % 4 * 4),
            (Event::DataLoads, 1, 4),
            (Event::DataStores, 1, 8),
            (Event::Branches, 1, 12),
        ] {
            let (culprit, blocks) = machine.culprit(event, nth, trace.into_iter().cycle());
            prop_assert_eq!((culprit.address, culprit.mode), (SLIDE + 0x1000 + distance, Mode::User));
            prop_assert_eq!(blocks as u64, 2 * nth.div_ceil(in_each_block) - 1);
        }
    }
}

#[test]
fn each_vcpu_has_its_own_first_level_and_all_share_the_last() {
    let mut machine = Machine::new(Geometry::default());
    let misses = [0, 7, 0].map(|vcpu| {
        machine.switch_to(vcpu);
        machine.touch(0x1000, LOAD);
        [Event::DataLoadMisses, Event::CacheMisses].map(|event| machine.count(event))
    });
    assert_eq!(misses, [[1, 1], [1, 0], [1, 1]]);
}

#[test]
fn estimated_cycles_add_each_miss_at_its_cost() {
    let mut machine = Machine::new(Geometry::default());
    machine.run([
        code(0x1000, Ending::IndirectJump),
        code(0x1010, Ending::Jump),
    ]);
    machine.touch(0x1000, LOAD);
    assert_eq!(
        machine.count(Event::EstimatedCycles),
        8 + (10 + 100) + 15 + 10
    );
}

#[test]
fn a_block_that_is_cut_short_counts_only_what_ran() {
    let mut machine = Machine::new(Geometry::default());
    machine.run([code(0x1000, Ending::Return)]);
    machine.simulator.abandon_block(2);
    machine.run([code(0x2000, Ending::NoBranch)]);
    let events = [
        Event::Instructions,
        Event::DataLoads,
        Event::DataStores,
        Event::Branches,
        Event::BranchMisses,
    ];
    assert_eq!(events.map(|event| machine.count(event)), [6, 2, 1, 0, 0]);
}

fn mispredictions(trace: impl IntoIterator<Item = Code>) -> u64 {
    let mut machine = Machine::new(Geometry::default());
    machine.run(trace);
    machine.count(Event::BranchMisses)
}

fn coin_tosses() -> impl Iterator<Item = bool> {
    let next = |state: &u64| {
        Some(
            state
                .wrapping_mul(6_364_136_223_846_793_005)
                .wrapping_add(1),
        )
    };
    std::iter::successors(Some(1), next).map(|state| state >> 63 == 1)
}

#[test]
fn a_pattern_of_branches_is_learnt_and_chance_is_not() {
    let [near, far] = [0x1010, 0x1800].map(|at| code(at, Ending::Jump));
    let conditional = code(
        0x1000,
        Ending::Conditional {
            displacement: 0x7f0,
        },
    );
    for branch in [conditional, code(0x1000, Ending::IndirectJump)] {
        let follow = |is_far| [branch, if is_far { far } else { near }];
        let pattern = [true, true, false].into_iter().cycle();
        assert!(mispredictions(pattern.take(10_000).flat_map(follow)) < 20);
        let by_chance = mispredictions(coin_tosses().take(10_000).flat_map(follow));
        assert!((4700..5300).contains(&by_chance), "{by_chance}");
    }
}

#[test]
fn returns_are_predicted_32_deep() {
    let nest = |depth: u64| {
        let calls = (0..=depth).map(|n| {
            code(
                n * 64,
                if n < depth {
                    Ending::Call
                } else {
                    Ending::Return
                },
            )
        });
        mispredictions(calls.chain((0..depth).rev().map(|n| code(n * 64 + 16, Ending::Return))))
    };
    assert_eq!([32, 40].map(nest), [0, 8]);
}

#[test]
fn an_interrupt_is_no_misprediction() {
    let handler = code_in(Mode::Kernel, 0x9100, Ending::Jump);
    let endings = [
        Ending::Conditional { displacement: 64 },
        Ending::IndirectCall,
        Ending::Return,
    ];
    assert_eq!(
        mispredictions(
            endings
                .into_iter()
                .flat_map(|it| [code(0x1000, it), handler])
        ),
        0
    );
}

#[test]
fn a_misprediction_is_blamed_on_the_branch_and_not_on_where_it_led() {
    for (ending, into_block) in [
        (
            Ending::Conditional {
                displacement: 0x2100,
            },
            Transfer::Within,
        ),
        (Ending::IndirectCall, Transfer::Call),
        (Ending::Return, Transfer::Return),
        (Ending::ReturnAsJump, Transfer::Within),
    ] {
        let trace = [code(0x1000, ending), code(0x3110, Ending::Call)];
        let (culprit, _) = Machine::new(Geometry::default()).culprit(Event::BranchMisses, 1, trace);
        let expected = Culprit {
            address: SLIDE + 0x100c,
            mode: Mode::User,
            block: SLIDE + 0x3110,
            into_block,
            out_of_block: Transfer::Call,
        };
        assert_eq!(culprit, expected);
    }
}

#[test]
fn a_setup_survives_its_argument() {
    let setup = Setup {
        models: Some(Event::CacheMisses.models()),
        geometry: Geometry {
            data: Shape::first_level(48 << 10, 12).unwrap(),
            ..Geometry::default()
        },
        board_fd: 7,
        board_offset: 8 << 20,
        monitor_fd: 9,
        low_ram_bytes: 3 << 30,
    };
    assert_eq!(Setup::from_argument(&setup.to_argument()), Some(setup));
    assert_eq!(Setup::from_argument("setup=1:2"), None);
}
