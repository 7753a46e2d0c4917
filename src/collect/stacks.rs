//! A dump as text: what each vCPU and each waiting task was doing.

use std::collections::HashMap;
use std::fmt::Write;

use guest_walker::End;
use profile::{DebugRoots, ModuleId, Symbolizer};
use runtimes::{Role, Site, SiteKey};
use sampler::{Mode, SampleFrame, SampleHeader, Samples};

use super::code::{Catalog, Sites};
use crate::messages::printable;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Extent {
    /// As much as suits the end of a run.
    Brief {
        has_agent: bool,
    },
    Whole,
}

/// The vCPUs first, then the waiting tasks, those with the same stack together.
pub fn write_stacks(dump: Samples, names: &mut Names, extent: Extent, report: &mut String) {
    let (most_stacks, most_names, has_agent) = match extent {
        Extent::Brief { has_agent } => (100, 4, has_agent),
        Extent::Whole => (usize::MAX, usize::MAX, false),
    };
    let on_cpu =
        |header: &SampleHeader| matches!(header.mode, Mode::User | Mode::Kernel | Mode::Idle);
    let mut entries: Vec<_> = dump.collect();
    entries.retain(|(header, _)| on_cpu(header) || !(has_agent && header.pid == 1));
    entries.sort_by_key(|(header, _)| (!on_cpu(header), header.mode != Mode::Blocked, header.cpu));

    let mut groups: Vec<(Vec<String>, String)> = Vec::new();
    let (mut by_stack, mut left_out) = (HashMap::<String, usize>::new(), 0);
    for (header, frames) in entries {
        let stack = describe_stack(frames, header.end(), names);
        match by_stack.get(&stack).copied().filter(|_| !on_cpu(&header)) {
            Some(twin) => groups[twin].0.push(describe_task(&header)),
            None if groups.len() < most_stacks || on_cpu(&header) => {
                by_stack.entry(stack.clone()).or_insert(groups.len());
                groups.push((vec![describe_task(&header)], stack));
            }
            None => left_out += 1,
        }
    }
    for (tasks, stack) in groups {
        report.push('\n');
        tasks
            .iter()
            .take(most_names)
            .for_each(|task| *report += &format!("\n{task}"));
        if let Some(more @ 1..) = tasks.len().checked_sub(most_names) {
            *report += &format!("\nand {more} more");
        }
        *report += &stack;
    }
    if left_out > 0 {
        *report += &format!("\n\n{left_out} more tasks are not shown");
    }
}

fn describe_task(header: &SampleHeader) -> String {
    let name = printable(&String::from_utf8_lossy(header.thread()));
    let task = match (name.is_empty(), header.pid == header.tid) {
        (true, _) => "an unknown task".into(),
        (false, true) => format!("{name} (pid {})", header.pid),
        (false, false) => format!("{name} (pid {}, tid {})", header.pid, header.tid),
    };
    let interrupts = if header.irqs_off {
        ", interrupts off"
    } else {
        ""
    };
    match header.mode {
        Mode::User => format!("vCPU {}: {task}, in user mode{interrupts}", header.cpu),
        Mode::Kernel | Mode::Idle | Mode::Waker | Mode::Seated => {
            format!("vCPU {}: {task}, in the kernel{interrupts}", header.cpu)
        }
        Mode::Blocked => format!("blocked: {task}"),
        Mode::Sleeping => format!("sleeping: {task}"),
        Mode::Runnable => format!("waiting for a vCPU: {task}"),
    }
}

fn describe_stack(frames: &[SampleFrame], end: End, names: &mut Names) -> String {
    let mut text = String::new();
    // Generated code has no name but that of the function which follows it.
    let is_named_by_next = |index: usize| {
        guest_walker::ModuleId(frames[index].module) == guest_walker::ModuleId::ANONYMOUS
            && (frames.get(index + 1).and_then(SampleFrame::script))
                .is_some_and(|(_, role)| role != Role::Stub)
    };
    let shown = (0..frames.len()).filter(|&index| !is_named_by_next(index));
    for line in shown.flat_map(|index| names.describe(&frames[index])) {
        let _ = write!(text, "\n    {}", printable(&line));
    }
    if end != End::Complete {
        let _ = write!(text, "\n    ({end})");
    }
    text
}

pub struct Names<'a> {
    symbolizer: Symbolizer,
    modules: Vec<ModuleId>,
    sites: &'a Sites,
}

impl<'a> Names<'a> {
    pub fn new(catalog: &Catalog, sites: &'a Sites, debug_roots: &DebugRoots) -> Self {
        let mut symbolizer = Symbolizer::new(debug_roots.clone());
        let modules = (catalog.modules())
            .map(|module| symbolizer.add_module(module.name.as_bytes(), module.source.clone()))
            .collect();
        Self {
            symbolizer,
            modules,
            sites,
        }
    }

    fn describe_script(&self, key: SiteKey, role: Role) -> String {
        let Some(site) = self.sites.get(key) else {
            return Site::UNREADABLE.into();
        };
        let (function, file) = (&site.function, &site.file);
        let line = site.line.map(|it| format!(":{it}")).unwrap_or_default();
        match role {
            Role::Function => format!("{function}  {file}{line}"),
            Role::Inlined => format!("{function} (inlined)  {file}{line}"),
            Role::Stub => format!("{function}  [jit]"),
        }
    }

    /// A line for each function at this frame, the innermost first.
    fn describe(&mut self, frame: &SampleFrame) -> Vec<String> {
        if let Some((key, role)) = frame.script() {
            return vec![self.describe_script(key, role)];
        }
        let SampleFrame {
            address,
            offset,
            module,
            ..
        } = *frame;
        let Some(&module) = self.modules.get(module as usize) else {
            return vec![format!("{address:#x}")];
        };
        let found = self.symbolizer.resolve(
            module,
            offset.wrapping_sub(frame.is_return_address().into()),
        );
        let function = match found.name {
            Some(name) => format!("{name}+{:#x}", offset.wrapping_sub(found.extent.start)),
            None => format!("{address:#x}"),
        };
        let module = String::from_utf8_lossy(self.symbolizer.module_name(module));
        let inlined = found
            .inlined
            .into_iter()
            .rev()
            .map(|call| (call.name + " (inlined)", call.line));
        (inlined.chain([(function, found.line)]))
            .map(|(function, line)| match line {
                Some(at) => format!("{function}  {}:{}", at.file, at.line),
                None => format!("{function}  {module}"),
            })
            .collect()
    }
}
