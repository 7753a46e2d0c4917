//! KVM used directly: guests of a few instructions, and the whole product with `--host kvm`.

use std::path::Path;
use std::sync::Mutex;
use std::time::Duration;

use vmm::{
    BoxedError, End, GeneralProtection, KickTimer, Machine, MonotonicTime, StoppedVcpu,
    VcpuObserver,
};

use crate::support::nested::NestedMachine;
use crate::support::{Scratch, VMPROF};

const CODE: u64 = 0x10_0000;
const TEST_MSR: u32 = 0xc001_0200;

#[derive(Debug, PartialEq)]
enum Seen {
    Kick { rip: u64, halted: bool },
    Write(u64),
}

/// Notes what it sees, and answers a kick with an NMI.
struct Witness<'a> {
    seen: &'a Mutex<Vec<Seen>>,
    timer: KickTimer,
}

impl VcpuObserver for Witness<'_> {
    fn kicked(&mut self, vcpu: &mut StoppedVcpu) -> Result<(), BoxedError> {
        let (rip, halted) = (vcpu.registers().0.rip, vcpu.is_halted()?);
        if !halted {
            return Ok(self
                .timer
                .set(Some(MonotonicTime::now() + Duration::from_millis(20)))?);
        }
        self.seen.lock().unwrap().push(Seen::Kick { rip, halted });
        Ok(vcpu.inject_nmi()?)
    }

    fn read_msr(&mut self, _: &mut StoppedVcpu, _: u32) -> Result<u64, GeneralProtection> {
        Ok(0x1122_3344_0000_0041)
    }

    fn write_msr(
        &mut self,
        _: &mut StoppedVcpu,
        _: u32,
        value: u64,
    ) -> Result<(), GeneralProtection> {
        self.seen.lock().unwrap().push(Seen::Write(value));
        Ok(())
    }
}

/// Runs `test` here if there is a `/dev/kvm` of any kind, and otherwise in a machine that has one.
fn with_kvm(test: impl FnOnce()) {
    if std::fs::File::options()
        .read(true)
        .write(true)
        .open("/dev/kvm")
        .is_ok()
    {
        return test();
    }
    let (scratch, name) = (
        Scratch::new(),
        std::thread::current().name().unwrap().to_owned(),
    );
    let mut machine = NestedMachine::new(&scratch);
    machine.add_program(&std::env::current_exe().unwrap(), "/tests");
    assert!(
        machine
            .run(&format!("/tests --exact {name}"))
            .contains("1 passed")
    );
}

#[test]
fn a_bare_guest_meets_msr_exits_a_kick_and_an_nmi() {
    with_kvm(|| {
        let program = [
            &[0x0f, 0x01, 0x1c, 0x25, 0x00, 0x10, 0x10, 0x00][..], // lidt [0x101000]
            &[0xb9, 0x00, 0x02, 0x01, 0xc0],                       // mov ecx, TEST_MSR
            &[0x0f, 0x32, 0xff, 0xc0, 0x0f, 0x30],                 // rdmsr; inc eax; wrmsr
            &[0xf4, 0x0f, 0x0b],                                   // hlt; ud2
            &[0xb0, 0x34, 0x66, 0xba, 0x00, 0x06, 0xee],           // NMI: power off
        ];
        let mut machine = Machine::new(1, 4 << 20, Box::new(std::io::sink())).unwrap();
        machine.load_code(CODE, &program.concat()).unwrap();
        // An IDT at 0x102000 whose one gate leads to the last line, through the boot code segment.
        let ram = machine.ram();
        ram.write(0x10_1000, &(0x10_2000_u64 << 16 | 0xfff).to_le_bytes())
            .unwrap();
        ram.write(0x10_2020, &0x0010_8e00_0010_0016_u64.to_le_bytes())
            .unwrap();
        machine
            .intercept_msrs(std::slice::from_ref(&(TEST_MSR..TEST_MSR + 1)))
            .unwrap();

        let seen = Mutex::default();
        let observe = |_, _: &mut StoppedVcpu| {
            let mut timer = KickTimer::new()?;
            timer.set(Some(MonotonicTime::now()))?;
            Ok(Witness { seen: &seen, timer })
        };
        let end = machine
            .run(observe, |running| running.wait(Duration::from_secs(60)))
            .unwrap();
        assert!(matches!(end, Some(End::PowerOff)), "{end:?}");
        let expected = [
            Seen::Write(0x1122_3344_0000_0042),
            Seen::Kick {
                rip: CODE + 20,
                halted: true,
            },
        ];
        assert_eq!(seen.into_inner().unwrap(), expected);
    });
}

#[test]
fn with_hardware_kvm_the_engine_is_a_child_process() {
    let scratch = Scratch::new();
    scratch.compile("split.c", "split", &["-static"]);
    let mut machine = NestedMachine::new(&scratch);
    machine
        .add_vmprof(Path::new(VMPROF))
        .add(&scratch.path("split"), "/bin/split");
    let printed = machine.run(&format!(
        "attach() {{
            until grep -qs waiting out; do sleep 1; done
            options=\"$(pidof vmprof-engine) --kernel /vmlinux\"
            vmprof attach $options --dump
            vmprof attach $options -F 99 --wall --rotate 1s --duration 2s -o rotated
            for file in rotated.*; do vmprof export --format folded -i $file | grep -c ^cat; done
        }}
        (attach >attached 2>&1; echo piped) |
            {} -U sh -c 'echo waiting; cat; split 0.05 0.1; exit 7' >out 2>&1 || echo status $?
        cat out attached
        vmprof info --json
        vmprof export --format folded

        start() {{
            {} -o other.data sleep 1000 &
            until engine=$(pidof vmprof-engine); do sleep 1; done
        }}
        start
        kill -INT $engine; kill -TERM $engine; sleep 1; kill -KILL $engine
        wait $! || echo without its engine: $?
        start
        kill -KILL $!
        while grep -qs '^State:.[^Z]' /proc/$engine/status; do sleep 1; done",
        NestedMachine::RECORD,
        NestedMachine::RECORD
    ));
    assert!(
        printed.starts_with("status 7\n") && printed.contains("piped\n"),
        "{printed}"
    );
    assert!(
        printed.replace(' ', "").contains(r#""host":"kvm""#),
        "{printed}"
    );
    assert!(!printed.contains("is emulated"), "{printed}");
    assert!(printed.contains(";main;half;leaf "), "{printed}");
    let reaches_kernel =
        |line: &str| line.contains(";main;calls_read;") && line.contains("read_zero_[k]");
    assert!(printed.lines().any(reaches_kernel), "{printed}");
    for line in [
        // These four are from another vmprof, which has attached to it as to any VMM.
        "vCPU 0: swapper/0",
        "sleeping: cat",
        "    pipe_read+",
        "\n1\n1\n",
        "vmprof: the engine ended early (signal: 9 (SIGKILL))\n",
        "without its engine: 125\n",
    ] {
        assert!(printed.contains(line), "{printed}");
    }
}
