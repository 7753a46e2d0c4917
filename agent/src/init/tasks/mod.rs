//! The timeline of processes and threads: those alive at the start, then the kernel's own events.

mod connector;
pub mod procfs;
mod table;

use std::os::fd::{AsFd, BorrowedFd};

use agent::protocol::{FromAgent, TaskChange, TaskEvent};
use anyhow::Result;
use nix::poll::{PollFd, PollFlags, poll};

use connector::{Connector, Kind};
use table::Table;

use crate::clock;
use crate::perf::ExecNames;
use crate::port::Port;

/// The kernel announces an exit just after it lets the parent reap it.
const EXIT_PATIENCE_MS: u8 = 100;

pub struct Timeline {
    connector: Connector,
    /// Without perf in the guest's kernel, names come from `/proc`.
    exec_names: Option<ExecNames>,
    table: Table,
}

impl Timeline {
    pub fn open(port: &mut Port) -> Result<Self> {
        // Listening begins before the survey, so that nothing falls between the two.
        let connector = Connector::open()?;
        let mut timeline = Self {
            connector,
            exec_names: ExecNames::open().ok(),
            table: Table::default(),
        };
        for task in timeline.survey(clock::now()) {
            port.queue(&FromAgent::Tasks(vec![task]))?;
        }
        Ok(timeline)
    }

    fn survey(&mut self, time_ns: u64) -> Vec<TaskEvent> {
        let living = procfs::living_tasks(time_ns);
        self.table.reset(&living, clock::now());
        living
    }

    /// What has happened since the last call.
    pub fn receive(&mut self) -> Result<Vec<TaskEvent>> {
        let (mut events, lost) = self.connector.receive()?;
        for event in &mut events {
            if let Kind::Exec { argv, .. } = &mut event.kind {
                *argv = procfs::argv(event.pid);
            }
        }
        // After the command lines, so that any exec which may have replaced one is seen.
        self.exec_names.iter_mut().for_each(ExecNames::collect);

        let mut timeline = Vec::new();
        for mut event in events {
            if let Kind::Exec { name, argv } = &mut event.kind {
                let claimed = self
                    .exec_names
                    .as_mut()
                    .and_then(|names| names.claim(event.pid, event.time_ns));
                *name = claimed.or_else(|| procfs::name(event.pid));
                if self
                    .exec_names
                    .as_ref()
                    .is_some_and(|names| names.has_more(event.pid))
                {
                    argv.clear();
                }
            }
            self.table.apply(event, &mut timeline);
        }
        if lost > 0 {
            let time_ns = clock::now();
            timeline.push(TaskEvent {
                time_ns,
                pid: 0,
                tid: 0,
                change: TaskChange::Lost { count: lost },
            });
            timeline.extend(self.survey(time_ns));
        }
        Ok(timeline)
    }

    /// Once every process is reaped: whether there are still events to [`receive`](Self::receive).
    pub fn awaits_exits(&self) -> bool {
        let mut readable = [PollFd::new(self.as_fd(), PollFlags::POLLIN)];
        let patience = if self.table.has_user_processes() {
            EXIT_PATIENCE_MS
        } else {
            0
        };
        poll(&mut readable, patience) == Ok(1)
    }
}

impl AsFd for Timeline {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.connector.as_fd()
    }
}
