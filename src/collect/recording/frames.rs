//! Turns the engine's modules, sites and frames into the recorder's.

use std::collections::HashMap;
use std::io::Write;
use std::sync::Arc;

use profile::{Language, ModuleId, NewFrame, Recorder, ScriptLine};
use runtimes::{Role, Site, SiteKey};
use sampler::SampleFrame;

use crate::collect::code::Module;

#[derive(Default)]
pub struct FrameWriter {
    /// By the engine's ids.
    modules: Vec<ModuleId>,
    /// Each with its frame in each role, once a sample has used it so.
    sites: HashMap<SiteKey, (Arc<Site>, [Option<NewFrame>; 3])>,
    /// Of the last sample.
    pub frames: Vec<NewFrame>,
    /// One for each runtime that cannot be read, or not exactly, and for the first program that is partial.
    pub notes: Vec<String>,
    has_partial: bool,
}

fn language(language: runtimes::Language) -> Language {
    match language {
        runtimes::Language::Python => Language::Python,
        runtimes::Language::Java => Language::Java,
        runtimes::Language::JavaScript => Language::JavaScript,
        runtimes::Language::Ruby => Language::Ruby,
    }
}

impl FrameWriter {
    /// A guest could bring any number of them.
    const MAX_NOTES: usize = 8;

    pub fn add_module(&mut self, module: Module, recorder: &mut Recorder<impl Write>) {
        let id = recorder.add_module(module.name.as_bytes(), module.source);
        self.modules.push(id);
        if module.is_partial && !std::mem::replace(&mut self.has_partial, true) {
            let note = format!(
                "the guest has only part of {} in memory, and perhaps of other programs, so names and callers \
                 can be missing; give their files with --disk, --symfs or DEBUGINFOD_URLS",
                module.name
            );
            recorder.runtime_note(&note);
            self.notes.push(note);
        }
        let Some(runtime) = module.runtime else {
            return;
        };
        if let Some(its) = runtime.language() {
            recorder.runtime(id, language(its), runtime.name());
        }
        if let Some(note) = runtime.note()
            && !self.notes.contains(&note)
            && self.notes.len() < Self::MAX_NOTES
        {
            recorder.runtime_note(&note);
            self.notes.push(note);
        }
    }

    pub fn module(&self, id: u32) -> Option<ModuleId> {
        self.modules.get(id as usize).copied()
    }

    pub fn add_sites(&mut self, sites: Vec<(SiteKey, Arc<Site>)>) {
        (self.sites).extend(
            sites
                .into_iter()
                .map(|(key, site)| (key, (site, [None; 3]))),
        );
    }

    /// Sets `frames`. Returns whether every script's frame is among them.
    pub fn convert(&mut self, frames: &[SampleFrame], recorder: &mut Recorder<impl Write>) -> bool {
        self.frames.clear();
        let mut has_all = true;
        for frame in frames {
            let native = NewFrame {
                // The first module is the unknown one.
                module: self.module(frame.module).unwrap_or(self.modules[0]),
                address: frame.address,
                offset: frame.offset,
                kernel: frame.is_kernel(),
                is_return_address: frame.is_return_address(),
            };
            let script = frame.script();
            match (
                script,
                script.and_then(|it| self.script_frame(it, recorder)),
            ) {
                (Some((_, Role::Stub)), Some(stub)) => self.frames.push(NewFrame {
                    module: stub.module,
                    offset: stub.offset,
                    ..native
                }),
                (_, Some(script)) => self.frames.push(script),
                (None | Some((_, Role::Stub)), None) => self.frames.push(native),
                (Some(_), None) => has_all = false,
            }
        }
        has_all
    }

    fn script_frame(
        &mut self,
        (key, role): (SiteKey, Role),
        recorder: &mut Recorder<impl Write>,
    ) -> Option<NewFrame> {
        let (site, frames) = self.sites.get_mut(&key)?;
        let line = ScriptLine {
            language: language(site.language),
            function: &site.function,
            file: &site.file,
            line: site.line,
        };
        Some(*frames[role as usize].get_or_insert_with(|| match role {
            Role::Stub => recorder.stub_frame(line.function),
            _ => recorder.script_frame(&line, role == Role::Inlined),
        }))
    }
}
