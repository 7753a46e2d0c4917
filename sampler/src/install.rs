//! Puts detours into the guest's kernel.

use std::sync::Arc;

use guest_walker::{Detours, Options, Registers, TaskState};

use crate::Machine;
use crate::hooks::{Installed, Refusal, hooks, refusal};
use crate::tracer::{Code, Tracer};

impl<M: Machine> Tracer<'_, M> {
    /// All vCPUs must be held at `cpus`. It does nothing if this is not yet the moment.
    pub fn install_detours(&mut self, cpus: &[Registers]) -> Result<(), Refusal> {
        let (shared, machine) = (self.shared, &self.shared.machine);
        let (hooks, purposes) = hooks(shared.plan());
        (cpus.iter()).for_each(|cpu| _ = self.walker.locate(machine, cpu));
        let planned = (self.walker.plan_detours(machine, &hooks))
            .map_err(|error| refusal(shared.plan(), &purposes, error))?;
        if let Some(detours) = planned.filter(|it| !self.finds_in_the_way(it, cpus)) {
            (detours.writes()).for_each(|(at, bytes)| machine.write(at, bytes));
            let detours = Arc::new(detours);
            shared.hooks.get_or_init(|| Installed { detours, purposes });
        }
        Ok(())
    }

    /// A thread can have been interrupted or preempted anywhere.
    fn finds_in_the_way(&mut self, detours: &Detours, cpus: &[Registers]) -> bool {
        let options = Options {
            depth: 256,
            guest_user: false,
        };
        let (machine, walker, frames) = (
            &self.shared.machine,
            &mut self.walker,
            &mut self.stack.frames,
        );
        let mut sleepers = Vec::new();
        walker.sleeping_tasks(machine, &mut sleepers);
        sleepers.retain(|it| it.state == TaskState::Runnable);
        (cpus.iter().filter(|cpu| !cpu.in_user_mode())).any(|cpu| {
            walker.walk(machine, cpu, options, &mut Code(machine), frames);
            detours.is_in_the_way(frames)
        }) || sleepers.iter().any(|sleeper| {
            walker.walk_sleeping(machine, sleeper, options, &mut Code(machine), frames);
            detours.is_in_the_way(frames)
        })
    }
}
