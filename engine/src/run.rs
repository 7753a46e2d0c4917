//! Builds the machine that the front end asks for, and runs it to its end.

use std::sync::{Arc, OnceLock};
use std::thread;

use guest_walker::{GuestKernel, KernelTables};
use vmm::virtio::{Block, Channel, FileSystem, Transport};
use vmm::{BootImage, KernelFormat, Machine};

use crate::Adaptations;
use crate::control::{Control, Input};
use crate::counters::Counters;
use crate::devices::{AgentPort, ConsoleOutput, HostDisk, HostFiles};
use crate::error::Error;
use crate::gate::Gate;
use crate::link::{FrontEnd, Link};
use crate::observer::Observer;
use crate::orders::{Clock, StandingOrders};
use crate::protocol::{Blob, Call, Ending, Share, Spec};
use crate::sampling::{Batch, CodeRegister, Dump, KernelCodeCapture, Ram, Ring, Shared, Tracer};
use crate::turns::Turns;

/// Runs one guest. Every outcome, failure included, goes to `front_end` as its last call.
pub fn run(front_end: Arc<dyn FrontEnd>, adaptations: Adaptations) {
    let link = Link(front_end);
    if let Err(error) = run_guest(&link, adaptations) {
        link.tell(Call::Finished(Ending::Failed(error.to_string())), &[]);
    }
}

fn run_guest(link: &Link, adaptations: Adaptations) -> Result<(), Error> {
    let spec: Spec = link.ask(Call::Spec, &[])?;
    let console = ConsoleOutput::new(link.clone());
    let mut machine = Machine::new(spec.vcpus, spec.memory_bytes, Box::new(console.clone()))?;
    machine.preset_xcr0(adaptations.preset_xcr0);
    machine.load_linux(BootImage {
        format: if spec.self_unpacking_kernel {
            KernelFormat::BzImage
        } else {
            KernelFormat::Elf
        },
        kernel: link.open(Blob::Kernel, spec.kernel_bytes),
        initramfs: link.open(Blob::Initramfs, spec.initramfs_bytes),
        command_line: &spec.command_line,
    })?;
    let kernel = guest_kernel(link, &spec)?;
    let counters = Counters::attach(&mut machine, spec.vcpus, &spec.pmu, kernel.clone());
    let port_hook = (adaptations.port_hook.zip(kernel.clone()))
        .and_then(|(new_hook, kernel)| new_hook(machine.ram().clone(), kernel));
    let shared = Shared {
        job: OnceLock::new(),
        clock: Clock::start(),
        orders: Arc::new(StandingOrders::new(machine.running())),
        ram: Ram(machine.ram().clone()),
        kernel,
        code: CodeRegister::new(link.clone()),
        rings: (0..spec.vcpus).map(|_| Ring::default()).collect(),
        dump: Dump::default(),
        gate: Gate::default(),
    };
    let input = attach_input(&mut machine, link, &spec, &shared)?;

    let ending = thread::scope(|scope| {
        let mut disks = PluggedDisks(Vec::new());
        for disk in 0..spec.disks {
            // Its size comes with the job.
            let (block, worker) = Block::new(0);
            let device = machine.attach(block)?;
            disks.0.push(device.clone());
            let link = link.clone();
            scope.spawn(move || worker.run(&device, &mut HostDisk { link, disk }));
        }
        let mut control = Control {
            link,
            shared: &shared,
            counters: &counters,
            console,
            input,
            disks: &disks.0,
            poll_ns: spec.poll_ns,
            tracer: Tracer::new(&shared),
            sleepers: None,
            kernel_code: KernelCodeCapture::default(),
            spare: Batch::default(),
        };
        if spec.job_at_boot {
            control.take_job()?;
        }
        let ending = machine.run(
            |cpu, vcpu| {
                let counters = counters.vcpu(cpu, vcpu)?;
                let turns = adaptations.turn_ns.map(Turns::new).transpose()?;
                Ok(Observer::new(
                    cpu,
                    &shared,
                    counters,
                    turns,
                    port_hook.as_deref(),
                )?)
            },
            |running| control.supervise(running),
        )??;
        control.wind_up(&ending)?;
        Ok::<_, Error>(ending)
    })?;
    // Before the machine is taken apart, which an emulated host need not live to see.
    link.tell(Call::Finished(ending), &[]);
    Ok(())
}

/// Lets the disks' workers be joined however the run ends.
struct PluggedDisks(Vec<Arc<Transport<Block>>>);

impl Drop for PluggedDisks {
    fn drop(&mut self) {
        self.0.iter().for_each(|disk| disk.unplug());
    }
}

fn guest_kernel(link: &Link, spec: &Spec) -> Result<Option<Arc<GuestKernel>>, Error> {
    if spec.kernel_tables_bytes == 0 {
        return Ok(None);
    }
    let bytes = link.fetch(Blob::KernelTables, spec.kernel_tables_bytes)?;
    let tables = KernelTables::from_bytes(bytes).map_err(|_| Error::KernelTables)?;
    Ok(Some(Arc::new(GuestKernel::new(tables))))
}

fn attach_input(
    machine: &mut Machine,
    link: &Link,
    spec: &Spec,
    shared: &Shared,
) -> Result<Input, Error> {
    if !spec.agent {
        return Ok(Input::Console {
            port: machine.serial().clone(),
            typed: Vec::new(),
        });
    }
    for share in [Share::Root, Share::Writable] {
        machine.attach(FileSystem::new(
            share.tag(),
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
        for_agent: Vec::new(),
    };
    Ok(Input::Agent(machine.attach(Channel::new(port))?))
}
