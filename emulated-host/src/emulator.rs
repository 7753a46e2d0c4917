//! Starts the emulated host, from a snapshot where it can, and tries again where that is safe.

use std::fs::{self, File};
use std::hash::Hash;
use std::io::Write;
use std::os::fd::BorrowedFd;
use std::thread;

use emulated_init::{MODULES_DIR, SETTINGS_PATH};
use images::{Cache, Initramfs, Kernel};
use memmap2::Mmap;
use protocol::Service;
use tracing::info;

use crate::command::{Contents, Hardware, memory_file};
use crate::faults::Workarounds;
use crate::machine::Machine;
use crate::snapshot::{Key, Manifest, Snapshot, Unusable, digest};
use crate::{Clock, Error, News, Qemu, Sandbox, Simulation, Snapshots, injection, nmi};

const MIB: u64 = 1 << 20;

/// How a run starts.
pub enum Start {
    /// Boot, and run on.
    Boot,
    /// Boot, but otherwise do as from a snapshot: QEMU does not save its seeded generator, so a
    /// deterministic run that was never restored would draw other numbers.
    BootAndRestore,
    /// From this guest's snapshot, which is made first if need be.
    Snapshot(Box<Snapshots>, Guest),
}

/// What tells one booted guest from another.
pub struct Guest {
    description: String,
    options: u64,
    contents: u64,
}

impl Guest {
    /// Each choice of `options` has a snapshot of its own, which is stale once `contents` change.
    pub fn new(description: String, options: impl Hash, contents: impl Hash) -> Self {
        Self {
            description,
            options: digest(options),
            contents: digest(contents),
        }
    }
}

pub struct Emulator {
    hardware: Hardware,
    kernel: Kernel,
    engine: &'static [u8],
    simulation: Option<Simulation>,
}

/// Who answers the engine, what wakes it, and who hears the news.
#[derive(Clone, Copy)]
struct Peer<'a> {
    service: &'a dyn Service,
    bell: Option<BorrowedFd<'a>>,
    tell: &'a dyn Fn(News),
}

/// An attempt that failed.
struct Failure {
    error: Error,
    may_repeat: bool,
}

impl<E: Into<Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self {
            error: error.into(),
            may_repeat: false,
        }
    }
}

/// Does `work`, whose failure may be made good by another machine until this one has the job.
fn attempt<T>(
    mut machine: Machine,
    work: impl FnOnce(&mut Machine) -> Result<T, Error>,
) -> Result<T, Failure> {
    work(&mut machine).map_err(|error| Failure {
        error,
        may_repeat: !machine.has_job,
    })
}

impl Emulator {
    /// Fetches QEMU and the host's kernel on first need. `engine` is the host's init.
    pub fn prepare(
        cache: &Cache,
        engine: &'static [u8],
        clock: Clock,
        vcpus: u8,
        guest_memory_bytes: u64,
        simulation: Option<Simulation>,
    ) -> Result<Self, Error> {
        let qemu = Qemu::choose(cache)?;
        let has_counters = simulation.is_some_and(|it| it.models.is_some());
        if has_counters && !qemu.version.loads_the_plugin() {
            return Err(Error::CannotSimulate(
                qemu.unfit_for("lacks what simulated counters need"),
            ));
        }
        let simulation = simulation.filter(|_| qemu.version.loads_the_plugin());
        // The simulator follows one CPU.
        let threads = if simulation.is_some() && clock == Clock::Wall {
            1
        } else {
            vcpus
        };
        // Beside the guest: the host's kernel, the engine, and page tables for both.
        let ram_mib = (guest_memory_bytes + guest_memory_bytes / 32) / MIB + 384;
        Ok(Self {
            hardware: Hardware {
                workarounds: Workarounds::new(qemu.version, clock, threads),
                qemu,
                clock,
                ram_bytes: ram_mib.saturating_mul(MIB),
                sandbox: None,
            },
            kernel: cache.emulated_host_kernel()?,
            engine,
            simulation,
        })
    }

    /// Confines QEMU from now on, as far as this machine allows.
    pub fn confine(&mut self) -> &Sandbox {
        (self.hardware.sandbox).insert(Sandbox::of(&self.hardware.qemu))
    }

    pub fn qemu(&self) -> &Qemu {
        &self.hardware.qemu
    }

    pub fn has_simulator(&self) -> bool {
        self.simulation.is_some()
    }

    pub fn clock(&self) -> Clock {
        self.hardware.clock
    }

    pub fn kernel(&self) -> &Kernel {
        &self.kernel
    }

    /// What the guest's kernel must be given.
    pub fn guest_kernel_arguments(&self) -> Option<&'static str> {
        self.hardware.workarounds.guest_kernel_arguments
    }

    /// Runs the engine against `service` until it has finished. It is told of bytes on `bell`.
    pub fn run(
        &self,
        start: &Start,
        service: &dyn Service,
        bell: Option<BorrowedFd>,
        tell: &dyn Fn(News),
    ) -> Result<(), Error> {
        let peer = Peer {
            service,
            bell,
            tell,
        };
        if let Start::Snapshot(snapshots, guest) = start {
            match self.resume(snapshots, guest, peer) {
                Ok(outcome) => return outcome,
                Err(Unusable::Absent) => {}
                Err(why) => tell(News::SnapshotUnusable(why)),
            }
        }
        match self.boot(start, peer) {
            Err(failure) if failure.may_repeat && !service.is_abandoned() => {
                tell(News::Retrying(failure.error));
                self.boot(start, peer)
            }
            outcome => outcome,
        }
        .map_err(|failure| failure.error)
    }

    fn key(&self, guest: &Guest) -> Key {
        let Hardware { qemu, clock, .. } = &self.hardware;
        // The wall clock's rate was measured on this very machine.
        let machine = (*clock == Clock::Wall).then(|| fs::read("/proc/sys/kernel/random/boot_id"));
        let host = (
            self.engine,
            &self.kernel.build_id,
            self.hardware.fingerprint(),
        );
        Key {
            name: digest((guest.options, clock, qemu.path())),
            stamp: digest((guest.contents, host, machine.and_then(Result::ok))),
        }
    }

    /// The outcome of a run from the snapshot, unless that is of no use.
    fn resume(
        &self,
        snapshots: &Snapshots,
        guest: &Guest,
        peer: Peer,
    ) -> Result<Result<(), Error>, Unusable> {
        let snapshot: Snapshot = snapshots.open(self.key(guest))?;
        let outcome = thread::scope(|scope| {
            // QEMU takes about as long to start as this does.
            let check = scope.spawn(|| snapshot.is_whole());
            let is_whole = || check.join().unwrap_or(false);
            let ram = Contents::Restore {
                ram: &snapshot.file,
                is_on_disk: true,
            };
            self.restore(&ram, &snapshot.manifest, is_whole, peer)
        });
        match outcome {
            Err(failure) if failure.may_repeat => Err(Unusable::Damaged),
            outcome => Ok(outcome.map_err(|failure| failure.error)),
        }
    }

    fn restore(
        &self,
        ram: &Contents,
        manifest: &Manifest,
        is_whole: impl FnOnce() -> bool,
        peer: Peer,
    ) -> Result<(), Failure> {
        info!("restoring the emulated host from a snapshot");
        let machine = Machine::new(&self.hardware, ram, self.simulation, peer.bell)?;
        attempt(machine, |machine| {
            machine.load(Some(&manifest.state))?;
            if !is_whole() {
                return Err(std::io::Error::from(std::io::ErrorKind::InvalidData).into());
            }
            self.warn_unless_patched(manifest.is_patched, peer);
            machine.run(peer.service)
        })
    }

    fn boot(&self, start: &Start, peer: Peer) -> Result<(), Failure> {
        let for_snapshot = matches!(start, Start::Snapshot(..));
        info!(for_snapshot, "booting the emulated host");
        (peer.tell)(News::Booting { for_snapshot });
        let (initramfs, is_patched) = self.initramfs()?;
        let new_machine = |ram, simulation| {
            let (kernel, initramfs) = (&self.kernel.elf, &initramfs);
            let contents = Contents::Boot {
                kernel,
                initramfs,
                ram,
            };
            Machine::new(&self.hardware, &contents, simulation, peer.bell)
        };
        if matches!(start, Start::Boot) {
            self.warn_unless_patched(is_patched, peer);
            return attempt(new_machine(None, self.simulation)?, |machine| {
                machine.load(None).and_then(|()| machine.run(peer.service))
            });
        }
        let ram = memory_file("ram", self.hardware.ram_bytes)?;
        let state = attempt(new_machine(Some(&ram), None)?, |machine| {
            machine.load(None).and_then(|()| machine.boot(peer.service))
        })?;
        let Some(state) = state else {
            self.warn_unless_patched(is_patched, peer);
            return Ok(());
        };
        let mut manifest = Manifest {
            description: String::new(),
            stamp: 0,
            state,
            is_patched,
        };
        if let Start::Snapshot(snapshots, guest) = start {
            let key = self.key(guest);
            manifest.stamp = key.stamp;
            manifest.description = format!("{}, {}", guest.description, self.clock().name());
            info!(folder = ?snapshots.dir(), "saving a snapshot");
            if let Err(cause) = snapshots.save(key, &ram, &manifest) {
                let folder = snapshots.dir();
                (peer.tell)(News::SnapshotNotKept { folder, cause });
            }
        }
        let ram = Contents::Restore {
            ram: &ram,
            is_on_disk: false,
        };
        self.restore(&ram, &manifest, || true, peer)
    }

    /// Also says whether `kvm_amd` could be patched.
    fn initramfs(&self) -> Result<(File, bool), Error> {
        let mut modules = self.kernel.modules_for(&["kvm_amd"])?;
        let vmlinux = File::open(&self.kernel.elf)?;
        // SAFETY: a kernel is not changed while it is being booted.
        let vmlinux = unsafe { Mmap::map(&vmlinux) }?;
        let patched = (modules.last_mut())
            .and_then(|kvm_amd| injection::exit_after_each(&mut kvm_amd.bytes, &vmlinux));
        if self.simulation.is_some_and(|it| it.models.is_some()) {
            (modules.last_mut())
                .and_then(|kvm_amd| nmi::end_run_at_each(&mut kvm_amd.bytes))
                .ok_or_else(|| Error::UnknownKvm(self.kernel.release.clone()))?;
        }
        let settings = postcard::to_stdvec(&self.hardware.workarounds.settings)
            .expect("plain data serialises into a vector");
        let mut more = Initramfs::new();
        more.file(SETTINGS_PATH, 0o644, &settings);

        let mut file = memory_file("initramfs", 0)?;
        file.write_all(&images::emulated_host::initramfs(
            self.engine,
            modules,
            MODULES_DIR,
        ))?;
        file.write_all(&more.finish())?;
        Ok((file, patched.is_some()))
    }

    fn warn_unless_patched(&self, is_patched: bool, peer: Peer) {
        if !is_patched {
            let release = &self.kernel.release;
            (peer.tell)(News::Unpatched { release });
        }
    }
}
