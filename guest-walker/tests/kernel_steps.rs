//! Samples real kernels as they boot, and then single-steps them through system calls, context
//! switches, a page fault, a signal, interrupts, NMIs, a module and a BPF program.
//!
//! Stepping checks by induction: the instruction that ran says how the stack must have changed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use guest_walker::{End, Frame, ModuleId, Options, Registers, Task, TaskState, Walker};
use guest_walker::{GuestKernel, RunningKernel, Symbol};
use iced_x86::{Instruction, Mnemonic};
use walker_harness::qemu::{Guest, kernel};
use walker_harness::register::Register;

const OPTIONS: Options = Options {
    depth: 256,
    guest_user: true,
};

/// Ordinary C that takes very many instructions, most of them because time flies when stepping.
const STEPPED_OVER: [&str; 6] = [
    "_printk",
    "hrtimer_interrupt",
    "rcu_core",
    "run_timer_softirq",
    "sched_balance_softirq",
    "run_rebalance_domains",
];
const RET: u8 = 0xc3;

struct Stop {
    registers: Registers,
    task: Option<Task>,
    frames: Vec<Frame>,
    end: End,
}

impl Stop {
    fn addresses(&self) -> Vec<u64> {
        self.frames.iter().map(|frame| frame.address).collect()
    }

    fn tid(&self) -> Option<u32> {
        self.task.map(|task| task.tid)
    }
}

/// What stepping has found so far.
#[derive(Default)]
struct Trail {
    steps: u32,
    /// By the address of the instruction that was followed by a wrong stack.
    faults: BTreeMap<u64, String>,
    seen: BTreeSet<String>,
    code: BTreeMap<u64, Instruction>,
}

struct Rig {
    guest: Guest,
    walker: Walker,
    register: Register,
}

impl Rig {
    fn start(spec: &str, cpu: &str, append: &str) -> Self {
        let guest = Guest::start(&kernel(spec), cpu, append, &["overlay"]);
        let (walker, register) = (
            Walker::new(guest.kernel.clone()),
            Register::new(guest.symbols.clone()),
        );
        Self {
            guest,
            walker,
            register,
        }
    }

    fn look(&mut self, registers: Registers) -> Stop {
        let mut frames = Vec::new();
        let task = self.walker.task(&self.guest.ram, &registers);
        let end = self.walker.walk(
            &self.guest.ram,
            &registers,
            OPTIONS,
            &mut self.register,
            &mut frames,
        );
        Stop {
            registers,
            task,
            frames,
            end,
        }
    }

    fn sample(&mut self, after_ms: u64) -> Stop {
        self.guest.run_for(Duration::from_millis(after_ms));
        let registers = self.guest.registers();
        self.look(registers)
    }

    fn names(&self, stop: &Stop) -> Vec<String> {
        stop.frames
            .iter()
            .map(|frame| self.register.name(frame).to_owned())
            .collect()
    }

    fn show(&self, stop: &Stop) -> String {
        format!(
            "{:?} {} {}",
            stop.tid(),
            stop.end,
            self.register.describe(&stop.frames)
        )
    }

    /// Samples from power-on until the kernel starts init.
    fn check_boot(&mut self) {
        let (mut seen, mut faults, mut count) = (BTreeSet::new(), Vec::new(), 0);
        while !seen.contains("main") {
            let stop = self.sample(8);
            if stop.frames[0].module == ModuleId::UNKNOWN && count == 0 {
                assert_eq!(
                    stop.frames.len(),
                    1,
                    "the firmware or decompressor has a stack: {}",
                    self.show(&stop)
                );
                continue;
            }
            count += 1;
            seen.extend(self.names(&stop));
            if stop.end != End::Complete {
                faults.push(self.show(&stop));
            }
        }
        assert!(
            seen.contains("start_kernel") && seen.contains("do_one_initcall"),
            "{seen:?}"
        );
        assert!(
            faults.len() * 50 <= count,
            "{} of {count} are incomplete:\n{}",
            faults.len(),
            faults.join("\n")
        );
    }

    fn check_steps(&mut self) {
        let mut trail = Trail::default();
        // Stepping is so slow that a timer interrupt soon falls due.
        for interrupt_in in [None, Some("mark_steps_begin"), Some("ksys_write")] {
            assert!(
                (0..10).any(|_| self.step_through(interrupt_in, &mut trail)),
                "no interrupt came in {interrupt_in:?}, or other tasks always intruded"
            );
        }
        println!("{} instructions", trail.steps);
        let faults: Vec<String> = trail.faults.into_values().collect();
        assert!(
            faults.is_empty(),
            "{} wrong places:\n{}",
            faults.len(),
            faults[..faults.len().min(25)].join("\n")
        );
        for name in [
            "__switch_to",
            "echo",
            "asm_exc_page_fault",
            "on_signal",
            "asm_sysvec_apic_timer_interrupt",
            "exc_nmi",
            "ovl_getattr",
        ] {
            assert!(trail.seen.contains(name), "{name} was never on the stack");
        }
    }

    /// Steps through one round of init's work, or else through one interrupt with an NMI in it.
    /// Gives up if a kernel thread gets the CPU first.
    fn step_through(&mut self, interrupt_in: Option<&str>, trail: &mut Trail) -> bool {
        let end = self.guest.function("mark_steps_end");
        self.guest.step(false);
        self.guest.run_to(self.guest.function("mark_steps_begin"));

        let registers = self.guest.registers();
        let mut before = self.look(registers);
        // Each task's stack when it last ran.
        let mut parked = BTreeMap::new();
        let (mut interrupted, mut nmi_sent) = (None, false);
        let limit = trail.steps + 100_000;
        loop {
            trail.steps += 1;
            assert!(trail.steps < limit, "no progress: {}", self.show(&before));
            let ip = before.registers.rip;
            let mut instruction = *trail
                .code
                .entry(ip)
                .or_insert_with(|| self.guest.instruction(ip));
            let leaf = self.register.name(&before.frames[0]);
            let interrupts = interrupted.is_none() && interrupt_in == Some(leaf);
            if STEPPED_OVER.contains(&leaf) {
                self.guest.run_to(before.frames[1].address);
                instruction = walker_harness::decode(&[RET], 0);
            } else if leaf == "irq_enter_rcu" && !std::mem::replace(&mut nmi_sent, true) {
                self.guest.monitor("nmi");
                self.guest.step(true);
            } else {
                self.guest.step(interrupts);
            }
            let registers = self.guest.registers_like(&before.registers);
            if registers == before.registers {
                continue;
            }
            let after = self.look(registers);
            if before.tid() != after.tid() {
                parked.insert(before.tid(), before.addresses());
            }
            let is_whole =
                after.end == End::Complete || is_rewriting_user_registers(&self.names(&after));
            if !is_whole || !self.follows(&before, &instruction, &after, parked.get(&after.tid())) {
                let fault = format!(
                    "{}\n  then {instruction} gives\n{}\n",
                    self.show(&before),
                    self.show(&after)
                );
                trail.faults.entry(ip).or_insert(fault);
            }
            trail.seen.extend(self.names(&after));
            if interrupts && after.frames.len() > before.frames.len() && after.addresses()[1] == ip
            {
                interrupted = Some(ip);
            }
            if registers.rip == interrupted.unwrap_or(end) || after.task.unwrap().kernel_thread {
                return registers.rip == end && interrupt_in.is_none() || interrupted.is_some();
            }
            before = after;
        }
    }

    /// Whether `after` is the stack that running `instruction` makes of `before`.
    fn follows(
        &self,
        before: &Stop,
        instruction: &Instruction,
        after: &Stop,
        parked: Option<&Vec<u64>>,
    ) -> bool {
        let (old, new) = (before.addresses(), after.addresses());
        let (old_names, new_names) = (self.names(before), self.names(after));
        let (same, returned, interrupted) =
            (new[1..] == old[1..], new == old[1..], new[1..] == old);
        let called = new.get(1) == Some(&instruction.next_ip()) && new[2..] == old[1..];
        let is_thunk = |name: &str| {
            ["_indirect_", "return_thunk", "safe_ret"]
                .iter()
                .any(|part| name.contains(part))
        };
        let in_kernel = |stop: &Stop| stop.frames.iter().filter(|frame| frame.kernel).count();
        let kernel_same = new.get(1..in_kernel(after)) == old.get(1..in_kernel(before));
        match instruction.mnemonic() {
            _ if before.tid() != after.tid() => {
                new_names[0] == "__switch_to_asm"
                    && parked.is_none_or(|parked| parked[1..] == new[1..])
            }
            _ if interrupted => new_names[0].starts_with("asm_"),
            // These move their own return address about, and leave out the stub that called them.
            _ if matches!(&*old_names[0], "error_entry" | "paranoid_entry") => {
                let is_stub = |name: &String| {
                    name.starts_with("asm_") || name.ends_with("_entry") || name == "end_repeat_nmi"
                };
                let beyond =
                    |names: &[String]| names.iter().take_while(|name| is_stub(name)).count();
                let rest = &old[beyond(&old_names)..];
                new.ends_with(rest) && new.len() <= rest.len() + 3
            }
            // A thunk's calls and returns are jumps in disguise.
            Mnemonic::Call | Mnemonic::Ret if is_thunk(&old_names[0]) => same || returned,
            // So are those with which a context switch refills the return predictor.
            Mnemonic::Call if old_names[0] == "__switch_to_asm" => same,
            Mnemonic::Call | Mnemonic::Syscall => called,
            Mnemonic::Ret | Mnemonic::Iretq | Mnemonic::Sysretq => returned,
            _ if is_rewriting_user_registers(&old_names) => kernel_same,
            _ => same,
        }
    }

    fn check_sleepers(&mut self) {
        self.guest.step(false);
        self.guest.run_to(self.guest.function("mark_steps_begin"));
        let (mut sleepers, mut frames) = (Vec::new(), Vec::new());
        // As the control thread does, with a walker that has never seen a vCPU.
        let mut walker = Walker::new(self.guest.kernel.clone());
        walker.sleeping_tasks(&self.guest.ram, &mut sleepers);
        assert!(
            sleepers.iter().all(|sleeper| sleeper.task.tid != 1),
            "init is running"
        );
        for sleeper in &sleepers {
            let end = walker.walk_sleeping(
                &self.guest.ram,
                sleeper,
                OPTIONS,
                &mut self.register,
                &mut frames,
            );
            assert_eq!(
                end,
                Some(End::Complete),
                "{}",
                self.register.describe(&frames)
            );
            assert_eq!(
                frames.iter().all(|frame| frame.kernel),
                sleeper.task.kernel_thread
            );
            assert_eq!(
                walker.descends_from_init(&self.guest.ram, &sleeper.task),
                !sleeper.task.kernel_thread
            );
        }
        let named = |name: &[u8]| {
            sleepers
                .iter()
                .find(|sleeper| sleeper.task.thread_name.starts_with(name))
                .unwrap()
        };
        assert_eq!(
            (named(b"kthreadd\0").task.pid, named(b"kthreadd\0").state),
            (2, TaskState::Sleeping)
        );
        assert!(
            sleepers
                .iter()
                .any(|sleeper| sleeper.state == TaskState::Idle)
        );

        let echo = named(b"echo\0");
        walker.walk_sleeping(
            &self.guest.ram,
            echo,
            OPTIONS,
            &mut self.register,
            &mut frames,
        );
        let stack = self.register.describe(&frames);
        assert!(
            stack.contains("schedule+") && stack.contains(" echo+") && stack.contains(" main+"),
            "{stack}"
        );
        let program = self.register.module(frames.last().unwrap()).unwrap();
        assert!(program.name == "/init" && program.contents == self.guest.init);

        self.guest.run_to(self.guest.function("spawn"));
        let stale = walker.walk_sleeping(
            &self.guest.ram,
            echo,
            OPTIONS,
            &mut self.register,
            &mut frames,
        );
        assert_eq!(
            (stale, frames.len()),
            (None, 0),
            "it has run since it was listed"
        );
    }

    /// What is learnt from memory must serve as what is read from the file does.
    fn check_memory_as_image(&mut self, file: &images::Kernel) {
        let registers = self.guest.registers();
        let running = RunningKernel::read(&self.guest.ram, &registers).unwrap();
        assert_eq!(running.release(), Some(&*file.release));
        let build_id = running.build_id().unwrap().iter();
        assert_eq!(
            String::from_iter(build_id.map(|it| format!("{it:02x}"))),
            file.build_id
        );
        let (tables, symbols) = running.tables(None).unwrap();
        assert_eq!(tables.missing(), []);
        let is_in_file = |it: &&Symbol| {
            self.guest
                .symbols
                .find(it.address)
                .is_some_and(|own| own.address == it.address)
        };
        let known = symbols.symbols.iter().filter(is_in_file).count();
        assert!(
            known * 100 > self.guest.symbols.symbols.len() * 99,
            "{known}"
        );

        let mut learnt = Walker::new(Arc::new(GuestKernel::new(tables)));
        for _ in 0..50 {
            let (stop, mut frames) = (self.sample(1), Vec::new());
            let end = learnt.walk(
                &self.guest.ram,
                &stop.registers,
                OPTIONS,
                &mut self.register,
                &mut frames,
            );
            let places =
                |frames: &[Frame]| Vec::from_iter(frames.iter().map(|it| (it.address, it.offset)));
            assert_eq!((end, places(&frames)), (stop.end, places(&stop.frames)));
        }
    }

    /// Samples forks, execs and exits, which take too long to step through.
    fn check_process_lives(&mut self) {
        const SAMPLES: usize = 400;
        let mut faults = Vec::new();
        for _ in 0..SAMPLES {
            let stop = self.sample(1);
            let outermost = stop.frames.last().unwrap();
            let is_right = stop.end == End::Complete
                && (outermost.kernel || self.register.name(outermost) == "_start");
            // A stack page is out of the page tables for a moment when it is copied after a fork.
            let is_copying = stop.end == End::Unmapped
                && self
                    .names(&stop)
                    .iter()
                    .any(|name| name == "handle_mm_fault");
            if !is_right && !is_copying {
                faults.push(self.show(&stop));
            }
        }
        println!("{}", faults.join("\n"));
        assert!(
            faults.len() * 100 <= SAMPLES,
            "{} of {SAMPLES} are incomplete",
            faults.len()
        );
    }
}

/// Delivering a signal, and returning from one, change the saved registers one at a time.
fn is_rewriting_user_registers(names: &[String]) -> bool {
    let functions = [
        "do_signal",
        "setup_rt_frame",
        "restore_sigcontext",
        "rt_sigreturn",
    ];
    names
        .iter()
        .any(|name| functions.iter().any(|part| name.contains(part)))
}

fn check(spec: &str, cpu: &str, append: &str) -> Rig {
    let mut rig = Rig::start(spec, cpu, append);
    rig.check_boot();
    rig.check_process_lives();
    rig.check_memory_as_image(&kernel(spec));
    rig.check_steps();
    rig.check_sleepers();
    rig
}

fn assert_bpf_is_named(rig: &Rig) {
    let program = rig
        .register
        .modules
        .iter()
        .find(|module| module.name == "[bpf]")
        .unwrap();
    assert!(
        program.symbols[0].name.ends_with("_drop_all"),
        "{:?}",
        program.symbols
    );
}

#[test]
fn linux_6_1_with_four_levels_and_isolated_page_tables() {
    assert_bpf_is_named(&check("6.1", "max,la57=off", "pti=on"));
}

#[test]
fn linux_6_12_with_five_levels() {
    assert_bpf_is_named(&check("6.12", "max", ""));
}

#[test]
#[ignore = "builds a kernel: `make test-full` runs it"]
fn a_frame_pointer_kernel() {
    let tree = format!("{}/frame-pointer-kernel", env!("CARGO_TARGET_TMPDIR"));
    let script = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../tests/full/small-kernels/build.sh"
    );
    assert!(
        std::process::Command::new(script)
            .args(["frame-pointer", &tree])
            .status()
            .unwrap()
            .success()
    );
    check(&tree, "max", "");
}

#[test]
#[ignore = "fetches a kernel: `make test-full` runs it"]
fn the_newest_kernel_in_backports() {
    assert_bpf_is_named(&check("backports", "max", ""));
}

#[test]
#[ignore = "fetches a kernel: `make test-full` runs it"]
fn linux_5_10() {
    assert_bpf_is_named(&check("5.10", "max", ""));
}
