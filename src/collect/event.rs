//! What a subcommand hears of a run.

use std::sync::Arc;

use agent::protocol::FromAgent;
use anyhow::Result;
use protocol::{Progress, ThreadWork};
use runtimes::{Site, SiteKey};
use sampler::SeenProcess;

use super::code::Module;

/// Every time in it is on the engine's clock.
pub enum Event {
    /// The module with the next id, from 0. It comes before any sample that has a frame in it.
    Module(Module),
    KernelCode {
        module: u32,
        offset: u64,
        bytes: Vec<u8>,
    },
    /// They come once, before any sample that has one.
    Sites(Vec<(SiteKey, Arc<Site>)>),
    /// When sampling starts, in a run that has no command.
    Started(u64),
    /// They come before their samples, and again about every second.
    Processes(Vec<SeenProcess>),
    /// For [`sampler::Samples`].
    Samples(Vec<u8>),
    /// Accounts for every sample before it.
    Progress(Progress),
    /// All that threads have done up to the agent's next messages.
    Work(Vec<ThreadWork>),
    /// Anything but the command's standard streams.
    Agent(FromAgent),
}

/// Hears of a run on the thread that started it. Samples that find no room before it are counted as
/// lost, unless the run is deterministic.
pub trait Listener {
    /// An error ends the run.
    fn hear(&mut self, event: Event) -> Result<()>;

    /// Ends the command as `--duration` would.
    fn wants_stop(&mut self) -> bool {
        false
    }
}

/// Hears nothing.
impl Listener for () {
    fn hear(&mut self, _event: Event) -> Result<()> {
        Ok(())
    }
}
