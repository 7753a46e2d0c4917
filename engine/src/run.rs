//! Builds the machine that the front end asks for, and runs it to its end.

use std::fs::File;
use std::sync::{Arc, OnceLock};
use std::{io, thread};

use guest_walker::{GuestKernel, KernelTables};
use protocol::{Blob, Ending, Failure, KnownCode, Link, MachineError, Spec, calls};
use sampler::{Gatherer, Sampler};
use tracing::info;
use vmm::virtio::{Block, Channel, FileSystem, Net, Transport};
use vmm::{BootImage, KernelFormat, Machine};

use crate::blob::BlobReader;
use crate::code::FrontEndsCode;
use crate::control::{Control, Input};
use crate::counters::{Counters, VcpuCounters};
use crate::devices::{AgentPort, ConsoleOutput, HostDisk, HostFiles, HostNetwork};
use crate::gate::Gate;
use crate::guest::{Clock, Guest};
use crate::observer::Observer;
use crate::orders::StandingOrders;
use crate::probes::Probes;
use crate::shared::Shared;
use crate::shared_pages::SharedPages;
use crate::turns::Turns;
use crate::{Adaptations, Ram, sandbox};

/// Runs one guest. Every outcome, failure included, goes to the front end as the last call.
///
/// `open_bell` gives what the front end writes to when it has frames for the guest's network.
pub fn run(link: Link, adaptations: Adaptations, open_bell: impl FnOnce() -> io::Result<File>) {
    let for_logs = link.clone();
    logs::forward_to(move |line| for_logs.tell(calls::Log { line }));
    if let Err(failure) = run_guest(&link, adaptations, open_bell) {
        let ending = Ending::Failed(failure);
        link.tell(calls::Finished { ending });
    }
}

fn run_guest(
    link: &Link,
    adaptations: Adaptations,
    open_bell: impl FnOnce() -> io::Result<File>,
) -> Result<(), Failure> {
    let spec = link.ask(calls::GetSpec {})?;
    let console = ConsoleOutput::new(link.clone());
    let machine = Machine::new(spec.vcpus, spec.memory_bytes, Box::new(console.clone()));
    let mut machine = machine.map_err(MachineError::new)?;
    let bell = spec.network.map(|_| open_bell()).transpose();
    let bell = bell.map_err(MachineError::new)?;
    // Those were the last files to open, and nothing of the guest's has been read yet.
    if spec.is_confined {
        sandbox::confine().map_err(|error| Failure::Sandbox(MachineError::new(error)))?;
    }
    load(&mut machine, link, &spec).map_err(MachineError::new)?;
    machine.preset_xcr0(adaptations.preset_xcr0);
    let kernel = guest_kernel(link, &spec)?;
    let counters = Counters::attach(&mut machine, spec.vcpus, &spec.pmu, kernel.clone());
    let port_hook = (adaptations.port_hook.zip(kernel.clone()))
        .and_then(|(new_hook, kernel)| new_hook(machine.ram().clone(), kernel));
    let clock = Clock::start();
    let guest = Guest {
        ram: Ram(machine.ram().clone()),
        clock,
        vcpus: spec.vcpus,
        running: machine.running(),
        link: link.clone(),
        code: KnownCode::new(FrontEndsCode(link.clone())),
        shared_pages: SharedPages::new(link.clone()),
    };
    let sampler = Arc::new(Sampler::new(guest, kernel.clone()));
    let shared = Shared {
        job: OnceLock::new(),
        kernel,
        board: adaptations.board,
        threads: Arc::default(),
        randomness: OnceLock::new(),
        clock,
        orders: Arc::new(StandingOrders::new(sampler.clone())),
        sampler,
        gate: Gate::default(),
    };
    let input = attach_input(&mut machine, link, &spec, &shared).map_err(MachineError::new)?;

    let ending = thread::scope(|scope| {
        let mut plugged = Plugged::default();
        if let Some((card, bell)) = spec.network.zip(bell) {
            let (net, worker) = Net::new(card.address, card.mtu);
            let device = machine.attach(net).map_err(MachineError::new)?;
            plugged.network = Some(device.clone());
            let link = link.clone();
            scope.spawn(move || worker.run(&device, &mut HostNetwork { link, bell }));
        }
        for disk in 0..spec.disks {
            // Its size comes with the job.
            let (block, worker) = Block::new(0);
            let device = machine.attach(block).map_err(MachineError::new)?;
            plugged.disks.push(device.clone());
            let link = link.clone();
            scope.spawn(move || worker.run(&device, &mut HostDisk { link, disk }));
        }
        let mut control = Control {
            link,
            shared: &shared,
            counters: &counters,
            console,
            input,
            disks: &plugged.disks,
            poll_ns: spec.poll_ns,
            adaptations,
            gatherer: Gatherer::new(&shared.sampler),
        };
        if spec.job_at_boot {
            control.take_job()?;
        }
        info!("starting the vCPUs");
        let ending = machine.run(
            |cpu, vcpu| {
                let probes = Probes::new(cpu, &shared, &counters);
                let counters = VcpuCounters::new(&counters, cpu, vcpu, adaptations.board)?;
                let turns = adaptations.turn_ns.map(Turns::new).transpose()?;
                Ok(Observer::new(
                    cpu,
                    &shared,
                    counters,
                    probes,
                    turns,
                    port_hook.as_deref(),
                )?)
            },
            |running| control.supervise(running),
        );
        let ending = ending.map_err(MachineError::new)??;
        control.wind_up(&ending)?;
        Ok::<_, Failure>(ending)
    })?;
    // Before the machine is taken apart, which this process need not live to see.
    link.tell(calls::Finished { ending });
    Ok(())
}

fn load(machine: &mut Machine, link: &Link, spec: &Spec) -> vmm::Result<()> {
    let mib = spec.memory_bytes >> 20;
    info!(
        vcpus = spec.vcpus,
        mib,
        disks = spec.disks,
        "loading the kernel into a new machine"
    );
    if !spec.has_random_instructions {
        machine.cpuid_mut().hide_random_instructions();
    }
    machine.load_linux(BootImage {
        format: if spec.self_unpacking_kernel {
            KernelFormat::BzImage
        } else {
            KernelFormat::Elf
        },
        kernel: BlobReader::new(link, Blob::Kernel, spec.kernel_bytes),
        initramfs: BlobReader::new(link, Blob::Initramfs, spec.initramfs_bytes),
        command_line: &spec.command_line,
    })
}

/// Lets the devices' workers be joined however the run ends.
#[derive(Default)]
struct Plugged {
    disks: Vec<Arc<Transport<Block>>>,
    network: Option<Arc<Transport<Net>>>,
}

impl Drop for Plugged {
    fn drop(&mut self) {
        self.disks.iter().for_each(|disk| disk.unplug());
        self.network.iter().for_each(|network| network.unplug());
    }
}

fn guest_kernel(link: &Link, spec: &Spec) -> Result<Option<Arc<GuestKernel>>, Failure> {
    if spec.kernel_tables_bytes == 0 {
        return Ok(None);
    }
    let bytes = BlobReader::new(link, Blob::KernelTables, spec.kernel_tables_bytes).into_vec()?;
    let tables = KernelTables::from_bytes(bytes).map_err(|_| Failure::KernelTables)?;
    Ok(Some(Arc::new(GuestKernel::new(tables))))
}

fn attach_input(
    machine: &mut Machine,
    link: &Link,
    spec: &Spec,
    shared: &Shared,
) -> vmm::Result<Input> {
    if !spec.agent {
        return Ok(Input::Console {
            port: machine.serial().clone(),
            typed: Vec::new(),
        });
    }
    for (share, tag) in spec.shares.iter().enumerate() {
        machine.attach(FileSystem::new(
            tag.clone().leak(),
            HostFiles {
                link: link.clone(),
                clock: shared.clock,
                share,
            },
        ))?;
    }
    let (link, clock, orders) = (link.clone(), shared.clock, shared.orders.clone());
    let port = AgentPort {
        link,
        clock,
        orders,
        threads: shared.threads.clone(),
        for_agent: Vec::new(),
    };
    Ok(Input::Agent(machine.attach(Channel::new(port))?))
}
