//! A sample's frames, by name.

use std::collections::HashMap;
use std::fmt;

use runtimes::{Role, Runtimes, Site, SiteKey};

/// Of every walk.
pub(crate) const DEPTH: usize = 1024;

/// From the leaf up, with no stubs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ScriptStack {
    pub frames: Vec<Site>,
    /// Whether the native walk reached its start.
    pub is_complete: bool,
}

impl ScriptStack {
    pub fn has(&self, function: &str) -> bool {
        self.frames.iter().any(|it| it.function == function)
    }

    /// Whether it says that it lacks frames.
    pub fn is_marked(&self) -> bool {
        !self.is_complete || self.has(Site::UNREADABLE)
    }
}

impl fmt::Display for ScriptStack {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for run in self.frames.chunk_by(PartialEq::eq) {
            let (Site { function, line, .. }, times) = (&run[0], run.len());
            let file = run[0].file.rsplit('/').next().unwrap_or_default();
            write!(f, "{function} ({file}:{})", line.unwrap_or(0))?;
            if times > 1 {
                write!(f, " x{times}")?;
            }
            f.write_str(" < ")?;
        }
        f.write_str(if self.is_complete { "start" } else { "CUT" })
    }
}

/// A [`Runtimes`], with the sites that it has announced.
#[derive(Default)]
pub struct Namer {
    pub runtimes: Runtimes,
    sites: HashMap<SiteKey, Site>,
}

impl Namer {
    /// The frames of the last walk, each with its host.
    pub fn frames(&mut self) -> Vec<(usize, Role, Site)> {
        self.sites.extend(self.runtimes.new_sites().drain(..));
        (self.runtimes.frames().iter())
            .map(|frame| (frame.host, frame.role, self.sites[&frame.site].clone()))
            .collect()
    }

    pub fn stack(&mut self, is_complete: bool) -> ScriptStack {
        let frames = (self.frames().into_iter())
            .filter_map(|(_, role, site)| (role != Role::Stub).then_some(site))
            .collect();
        ScriptStack {
            frames,
            is_complete,
        }
    }
}
