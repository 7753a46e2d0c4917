//! Samples of the threads that are not running, walked while the guest runs on.

use guest_walker::{Options, Sleeper, Task, TaskState, VirtAddr};

use crate::ring::Batch;
use crate::stack::Stack;
use crate::tracer::{Code, Tracer};
use crate::{Machine, Mode, SampleHeader};

/// The kernel's threads that just have no work wait for nothing.
fn waits(sleeper: &Sleeper) -> bool {
    !sleeper.task.kernel_thread || matches!(sleeper.state, TaskState::Blocked | TaskState::Runnable)
}

impl<M: Machine> Tracer<'_, M> {
    /// The tasks that wait for something.
    pub fn find_sleepers(&mut self, into: &mut Vec<Sleeper>) {
        self.walker.sleeping_tasks(&self.shared.machine, into);
        into.retain(waits);
    }

    fn is_swept(&self, task: &Task) -> bool {
        let is_agent = self.shared.plan().init_is_agent && task.pid == 1;
        !is_agent && self.shared.is_target(&self.walker, Some(task))
    }

    /// A thread is judged just before its walk, which a short sleep would not otherwise outlast.
    pub fn sweep_thread(
        &mut self,
        thread: VirtAddr,
        stamp: impl Fn(SampleHeader) -> SampleHeader,
        into: &mut Batch,
    ) {
        let machine = &self.shared.machine;
        let Some(sleeper) = self.walker.sleeper_at(machine, thread) else {
            if let Some(task) =
                (self.walker.runner_at(machine, thread)).filter(|it| self.is_swept(it))
            {
                let header = SampleHeader {
                    mode: Mode::Seated,
                    ..SampleHeader::of(Some(&task))
                };
                into.push(stamp(header), &Stack::default());
            }
            return;
        };
        if !waits(&sleeper) || !self.is_swept(&sleeper.task) {
            return;
        }
        // The user's stack is what tells one wait from another.
        let options = Options {
            guest_user: true,
            ..self.options()
        };
        self.see_process(Some(&sleeper.task), stamp(SampleHeader::default()).time_ns);
        let sleep = self.watch(&sleeper).map_or(0, Into::into);
        let stamp = |header| stamp(SampleHeader { sleep, ..header });
        match self.describe_sleeper(&sleeper, options, stamp, into) {
            Some(()) => into.tally.taken += 1,
            None => into.tally.discarded_sleeping_walks += 1,
        }
    }

    /// Adds a sample of `sleeper` to `into`, or returns `None` if it ran during the walk.
    pub fn describe_sleeper(
        &mut self,
        sleeper: &Sleeper,
        options: Options,
        stamp: impl FnOnce(SampleHeader) -> SampleHeader,
        into: &mut Batch,
    ) -> Option<()> {
        self.follow_detours();
        let machine = &self.shared.machine;
        let end = self.walker.walk_sleeping_guided(
            machine,
            sleeper,
            options,
            &mut Code(machine),
            &mut self.runtimes.guide(machine, options.depth),
            &mut self.stack.frames,
        )?;
        self.finish_walk(end);
        let (frames, object) = (&self.stack.frames, &mut self.stack.object);
        let (wait, call) =
            (self.walker).wait(machine, sleeper, frames, &mut Code(machine), object)?;
        let mode = match sleeper.state {
            TaskState::Runnable => Mode::Runnable,
            TaskState::Blocked => Mode::Blocked,
            _ => Mode::Sleeping,
        };
        let header = SampleHeader {
            mode,
            wait: wait as u8 + 1,
            ..SampleHeader::of(Some(&sleeper.task))
        };
        into.push(stamp(header.in_call(call)), &self.stack);
        Some(())
    }
}
