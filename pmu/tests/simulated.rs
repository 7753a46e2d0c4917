//! A vCPU's counters on the simulator, which runs a loop of ten blocks of ten instructions.

use std::cell::Cell;
use std::io;

use pmu::event::{Counter, Rings};
use pmu::model::Model;
use pmu::{Period, Platform, Request, Sources, Vcpu, VcpuPmu};
use simulator::{Block, Board, Emulator, Ending, Geometry, Instruction, Mode, Models, Simulator};

const SELECT: u32 = 0xc001_0200;
const COUNT: u32 = 0xc001_0201;
const ENABLED: u64 = 0x53_0000;

#[derive(Default)]
struct Cpu {
    is_stopping: Cell<bool>,
    nmis: u64,
}

impl Emulator for &Cpu {
    fn code_address(self) -> Option<u64> {
        Some(0)
    }

    fn stop(self) {
        self.is_stopping.set(true);
    }
}

impl Vcpu for Cpu {
    fn cpl(&mut self) -> u8 {
        3
    }

    fn in_nmi(&mut self) -> io::Result<bool> {
        Ok(false)
    }

    fn lvtpc(&mut self) -> io::Result<u32> {
        Ok(0x400)
    }

    fn inject_nmi(&mut self) -> io::Result<()> {
        self.nmis += 1;
        Ok(())
    }
}

struct Machine {
    pmu: VcpuPmu,
    simulator: Simulator<'static>,
    blocks: &'static [Block],
    cpu: Cpu,
    blocks_run: usize,
}

impl Machine {
    fn new(models: Models, requests: &[Request]) -> Self {
        let board: &Board = Box::leak(Box::default());
        board.announce(models);
        let platform = Platform {
            sources: Sources::simulated(),
            tsc_khz: 1_000_000,
            kick_signal: 0,
            slow_exits: false,
        };
        let mut pmu = VcpuPmu::new(platform, Some(Model::AmdCore), &[]).unwrap();
        pmu.use_simulator(board, 3);
        pmu.add_requests(requests).unwrap();
        let instruction = Instruction {
            bytes: 1,
            loads: 1,
            stores: 0,
        };
        let block = |n: u64| Block::new(10 * n, Mode::User, vec![instruction; 10], Ending::Jump);
        Self {
            pmu,
            simulator: Simulator::new(Geometry::default(), board),
            blocks: Vec::from_iter((0..10).map(block)).leak(),
            cpu: Cpu::default(),
            blocks_run: 0,
        }
    }

    /// Runs until something stops it, or for `most_ns`. Returns whether the simulator stopped it.
    fn run(&mut self, most_ns: u64) -> bool {
        let wanted = self.pmu.start(true).unwrap();
        let most_ns = wanted.map_or(most_ns, |it| most_ns.min(it.as_nanos().try_into().unwrap()));
        self.simulator.resume(3);
        let mut ns = 0;
        while ns < most_ns && !self.cpu.is_stopping.get() {
            self.simulator
                .enter::<0, false>(&self.blocks[self.blocks_run % 10], &self.cpu);
            (self.blocks_run, ns) = (self.blocks_run + 1, ns + 10);
        }
        self.simulator.suspend(0);
        self.pmu.collect(ns, &mut self.cpu).unwrap();
        self.cpu.is_stopping.take()
    }
}

#[test]
fn a_period_in_step_with_a_loop_still_meets_all_of_it() {
    let request = Request {
        counter: Counter::Instructions,
        rings: Rings::Both,
        period: Some(Period::Events(300_000)),
    };
    let mut machine = Machine::new(Models::default(), &[request]);
    let (mut by_block, mut weight) = ([0; 10], 0);
    while weight < 300 * 300_000 {
        machine.run(70_000);
        if let Some(overflow) = machine.pmu.next_overflow() {
            by_block[usize::try_from(machine.pmu.culprit(0).unwrap().address / 10).unwrap()] += 1;
            weight += overflow.weight;
        }
    }
    assert!(
        by_block.iter().all(|count| (12..50).contains(count)),
        "{by_block:?}"
    );
    let total = machine.pmu.totals().next().unwrap().0;
    assert_eq!(total, 10 * machine.blocks_run as u64);
    assert!(weight - total < 300_000);
}

#[test]
fn a_pmi_comes_only_at_an_event_and_a_period_of_one_leaves_time_for_work() {
    let mut machine = Machine::new(Models::default(), &[]);
    machine.pmu.write_msr(COUNT, u64::MAX).unwrap();
    machine.pmu.write_msr(SELECT, ENABLED | 0x0040).unwrap();
    while machine.cpu.nmis < 20 {
        let (before, is_at_event) = (machine.cpu.nmis, machine.run(30_000));
        if machine.cpu.nmis > before {
            assert!(is_at_event);
            machine.pmu.write_msr(COUNT, u64::MAX).unwrap();
        }
    }
    let ns_between = 10 * machine.blocks_run / 19;
    assert!((50_000..125_000).contains(&ns_between), "{ns_between}");
}

#[test]
fn an_event_whose_model_is_off_reads_zero_and_says_how_to_get_it() {
    let mut machine = Machine::new(Models::default(), &[]);
    machine.pmu.write_msr(SELECT, ENABLED | 0xc3).unwrap();
    let notice = machine.pmu.take_notices()[0].to_string();
    assert!(
        notice.contains("branch-misses") && notice.ends_with("add --simulate"),
        "{notice}"
    );
}
