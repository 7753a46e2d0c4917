//! The detours that a plan's events and wakeups need.

use std::sync::Arc;

use guest_walker::{Detours, Hook, HookError, KernelTables, Trigger, Unhookable};
use serde::{Deserialize, Serialize};

use crate::{KernelEventKind, Sampling};

/// What an exit from a detour is for.
#[derive(Clone, Copy)]
pub enum Purpose {
    /// The position of a kernel event in the plan, which is also the number of its countdown.
    Event(u8),
    Wakeup,
}

pub struct Installed {
    pub detours: Arc<Detours>,
    /// By hook.
    pub purposes: Vec<Purpose>,
}

impl Installed {
    pub fn purpose_at(&self, rip: u64) -> Option<Purpose> {
        Some(self.purposes[self.detours.exit_at(rip)?])
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Refusal {
    #[error("cannot use {0}: {1}; probe one of that function's callers or callees")]
    Event(String, Unhookable),
    #[error("cannot use kernel events or --wakeups: {0}; see `vmprof doctor`")]
    Kernel(HookError),
}

pub fn hooks(plan: &Sampling) -> (Vec<Hook>, Vec<Purpose>) {
    let events = (0..Hook::COUNTDOWNS).zip(&plan.kernel_events);
    let events = events.flat_map(|(countdown, event)| {
        let trigger = match event.kind {
            KernelEventKind::SystemCall(number) => Trigger::SystemCall { countdown, number },
            _ => Trigger::Countdown(countdown),
        };
        let is_vetted = event.kind != KernelEventKind::Probe;
        (event.functions.iter()).map(move |&it| (it, trigger, is_vetted, Purpose::Event(countdown)))
    });
    let wakeups = (plan.wakeups).map(|it| (it, Trigger::WatchedTask, true, Purpose::Wakeup));
    let hook = |(function, trigger, is_vetted, purpose)| {
        let hook = Hook {
            function,
            trigger,
            is_vetted,
        };
        (hook, purpose)
    };
    events.chain(wakeups).map(hook).unzip()
}

pub fn refusal(plan: &Sampling, purposes: &[Purpose], error: HookError) -> Refusal {
    let HookError::Unsafe(hook, why) = error else {
        return Refusal::Kernel(error);
    };
    match purposes[hook] {
        Purpose::Event(at) => Refusal::Event(plan.kernel_events[usize::from(at)].name.clone(), why),
        Purpose::Wakeup => Refusal::Event("--wakeups".into(), why),
    }
}

impl Sampling {
    /// What can be told of its detours before the kernel runs.
    pub fn check_hooks(&self, tables: &KernelTables) -> Result<(), Refusal> {
        let (hooks, purposes) = hooks(self);
        (hooks.iter().enumerate())
            .try_for_each(|(at, hook)| {
                hook.check_place(tables)
                    .map_err(|why| HookError::Unsafe(at, why))
            })
            .map_err(|error| refusal(self, &purposes, error))
    }
}
