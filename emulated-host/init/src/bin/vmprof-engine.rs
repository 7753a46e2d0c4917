//! PID 1 of the emulated host: loads KVM, then runs the engine against the front end outside.

use std::error::Error;
use std::fs::{self, File};
use std::path::Path;
use std::time::Duration;

use emulated_init::window::{BOARD_OFFSET, DOORBELL_PORT, WINDOW_SLOT};
use emulated_init::{MODULES_DIR, SETTINGS_PATH, Settings};
use engine::Adaptations;
use kvm_ioctls::{Kvm, VcpuFd};
use memmap2::{MmapMut, MmapOptions};
use nix::errno::Errno;
use nix::kmod::{ModuleInitFlags, finit_module};
use nix::mount::{MsFlags, mount};
use nix::sched::{CpuSet, sched_setaffinity};
use nix::sys::reboot::{RebootMode, reboot};
use nix::sys::termios::{SetArg, cfmakeraw, tcgetattr, tcsetattr};
use nix::unistd::Pid;
use parking_lot::Mutex;
use protocol::{Call, Link, Refused, Transport, frame};
use simulator::Board;

const LINGER_NAPS: usize = 32;
const LINGER_NAP: Duration = Duration::from_micros(100);

struct Window(Mutex<MmapMut>);

impl Window {
    fn open(bar: &File) -> Result<Self, Box<dyn Error>> {
        // SAFETY: the front end touches this memory only while the doorbell holds us still.
        let mapping = unsafe { MmapOptions::new().len(BOARD_OFFSET).map_mut(bar) }?;
        // SAFETY: this only lets our threads write to the doorbell.
        Errno::result(unsafe { libc::ioperm(DOORBELL_PORT.into(), 1, 1) })?;
        Ok(Self(Mutex::new(mapping)))
    }
}

fn map_board(bar: &File) -> std::io::Result<&'static Board> {
    let mut options = MmapOptions::new();
    let mapping = (options.offset(BOARD_OFFSET as u64).len(size_of::<Board>())).map_raw(bar)?;
    // SAFETY: the mapping is never undone, and a board is atomics, for which any bytes will do.
    Ok(unsafe { &*std::mem::ManuallyDrop::new(mapping).as_ptr().cast() })
}

impl Transport for Window {
    fn call(
        &self,
        call: Call,
        payload: &[u8],
        answered: &mut dyn FnMut(&[u8]),
    ) -> Result<(), Refused> {
        let mut memory = self.0.lock();
        frame::write_call(&mut memory, &call, payload)?;
        // The first byte wakes the front end. QEMU cannot write the second until it has answered.
        // SAFETY: `open` got the right to this port. The window's address is an operand, so the
        // compiler knows that its contents change here.
        unsafe {
            std::arch::asm!(
                "out dx, al", "out dx, al", "/* {window} */",
                window = in(reg) memory.as_mut_ptr(), in("dx") DOORBELL_PORT, in("al") b'!',
                options(nostack, preserves_flags),
            );
        }
        frame::read_answer(&memory).map(answered)?;
        if matches!(call, Call::Booted) {
            linger();
        }
        Ok(())
    }
}

/// The second serial port, which is the one way for the front end to interrupt this machine.
fn open_bell() -> std::io::Result<File> {
    let port = File::open("/dev/ttyS1")?;
    let mut settings = tcgetattr(&port)?;
    cfmakeraw(&mut settings);
    tcsetattr(&port, SetArg::TCSANOW, &settings)?;
    // Or one byte would bring its interrupt only after a timeout.
    fs::write("/sys/class/tty/ttyS1/rx_trig_bytes", "1")?;
    Ok(port)
}

/// Gives QEMU the time to stop for a snapshot. Each nap is ended by QEMU's main loop, which also
/// takes the order to stop, so the load on the real host does not matter. Where in here the machine
/// stops does not show in what follows.
fn linger() {
    (0..LINGER_NAPS).for_each(|_| std::thread::sleep(LINGER_NAP));
}

/// The engine ends each vCPU's turn itself, so Linux is to switch threads only when one stops.
fn leave_turns_to_the_engine() -> Result<(), Box<dyn Error>> {
    mount_at("debugfs", "/sys/kernel/debug")?;
    fs::write("/sys/kernel/debug/sched/features", "NO_WAKEUP_PREEMPTION")?;
    fs::write("/sys/kernel/debug/sched/base_slice_ns", "100000000")?;
    Ok(())
}

/// Starts every CPU but the first, and moves onto them.
///
/// QEMU can keep a half-patched translation on another CPU. So the kernel is first made to patch
/// itself for all that a run may use, and stays so for as long as the result is kept.
fn move_to_the_other_cpus() -> Result<impl Sized, Box<dyn Error>> {
    let switches: Vec<_> = (1..)
        .map(|cpu| format!("/sys/devices/system/cpu/cpu{cpu}/online"))
        .take_while(|switch| Path::new(switch).exists())
        .collect();
    let patches = (park_a_vcpu()?, pmu::hold_perf_hooks()?);
    let mut others = CpuSet::new();
    for (cpu, switch) in (1..).zip(switches) {
        fs::write(switch, "1").map_err(|error| format!("cannot start CPU {cpu}: {error}"))?;
        others.set(cpu)?;
    }
    sched_setaffinity(Pid::this(), &others)?;
    Ok(patches)
}

/// KVM patches code for its first VM, and again once every APIC is on. This vCPU's stays off.
fn park_a_vcpu() -> Result<VcpuFd, kvm_ioctls::Error> {
    let vm = Kvm::new()?.create_vm()?;
    vm.create_irq_chip()?;
    vm.create_vcpu(0)
}

fn mount_at(kind: &str, target: &str) -> Result<(), Box<dyn Error>> {
    fs::create_dir_all(target)?;
    let (flags, options) = (MsFlags::empty(), None::<&str>);
    Ok(mount(Some(kind), target, Some(kind), flags, options)?)
}

fn serve() -> Result<(), Box<dyn Error>> {
    let settings: Settings = postcard::from_bytes(&fs::read(SETTINGS_PATH)?)?;
    mount_at("devtmpfs", "/dev")?;
    mount_at("sysfs", "/sys")?;
    let mut modules = fs::read_dir(MODULES_DIR)?.collect::<Result<Vec<_>, _>>()?;
    modules.sort_by_key(fs::DirEntry::file_name);
    for path in modules.iter().map(fs::DirEntry::path) {
        finit_module(File::open(&path)?, c"", ModuleInitFlags::empty())
            .map_err(|errno| format!("cannot load {}: {errno}", path.display()))?;
    }
    if settings.turn_ns.is_some() {
        leave_turns_to_the_engine()?;
    }
    let _patches = (settings.spare_first_cpu.then(move_to_the_other_cpus)).transpose()?;
    let path = format!("/sys/bus/pci/devices/0000:00:{WINDOW_SLOT:02x}.0/resource2");
    let bar = File::options().read(true).write(true).open(path)?;
    let adaptations = Adaptations {
        board: Some(map_board(&bar)?),
        ..settings.adaptations()
    };
    engine::run(Link::new(Window::open(&bar)?), adaptations, open_bell);
    Ok(())
}

fn main() {
    if std::process::id() != 1 {
        return eprintln!("vmprof-engine runs only as the init of vmprof's emulated host");
    }
    if let Err(error) = serve() {
        eprintln!("{error}");
    }
    let Err(errno) = reboot(RebootMode::RB_AUTOBOOT);
    eprintln!("cannot reboot: {errno}");
}
