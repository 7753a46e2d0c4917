//! Defines each name, location and stack in the recording when it is first met.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::ops::RangeInclusive;

use rustc_hash::FxHashSet;

use super::interner::{Interner, filling};
use super::output::Output;
use super::texts::Texts;
use super::{NewFrame, NewThread};
use crate::format::record::{self, Recent, Record, TextId};
use crate::format::{MAX_CODE, MAX_TEXT};
use crate::symbols::{ModuleId, ModuleSource, Symbolizer};

const MAX_JIT_LOCATIONS: usize = 1 << 16;
const MAX_JIT_ADDRESSES: usize = 1 << 20;

pub(super) struct Definitions<W> {
    pub out: Output<W>,
    pub symbolizer: Symbolizer,
    /// Each module's id in the file, once a sample has used it.
    module_ids: Vec<Option<u32>>,
    defined_modules: u32,
    /// The module of frames whose `offset` is the id of a location that is already defined.
    predefined: Option<ModuleId>,
    texts: Interner<Box<[u8]>>,
    threads: Interner<record::Thread>,
    functions: Interner<(ModuleId, u64, bool)>,
    locations: Interner<(ModuleId, u64)>,
    /// By pid and address, so that a range can be forgotten when its code is replaced.
    jit_locations: BTreeMap<(u32, u64), u32>,
    /// Where stacks have been in generated code, in any process.
    pub jit_addresses: BTreeSet<u64>,
    /// By location, address and the two flags.
    frames: Interner<(u32, u64, bool, bool)>,
    /// By parent and frame.
    stacks: Interner<(u32, u32)>,
    /// Leaves whose function has been looked at for its code.
    leaves: Interner<(ModuleId, u64)>,
    with_code: FxHashSet<(ModuleId, u64)>,
}

impl<W: Write> Texts for Definitions<W> {
    fn text(&mut self, text: &[u8]) -> TextId {
        let text = &text[..text.len().min(MAX_TEXT)];
        self.texts.get(text).unwrap_or_else(|| {
            self.out.put(&Record::Text(text));
            self.texts.define(text.into())
        })
    }
}

impl<W: Write> Definitions<W> {
    pub fn new(out: Output<W>, symbolizer: Symbolizer) -> Self {
        Self {
            out,
            symbolizer,
            module_ids: Vec::new(),
            defined_modules: 0,
            predefined: None,
            texts: Interner::new(filling(1 << 14), 0),
            threads: Interner::new(filling(1 << 13), 0),
            functions: Interner::new(filling(1 << 15), 0),
            locations: Interner::new(filling(1 << 16), 0),
            jit_locations: BTreeMap::new(),
            jit_addresses: BTreeSet::new(),
            frames: Interner::new(filling(1 << 16), 0),
            stacks: Interner::new(filling(1 << 18), 1),
            leaves: Interner::new(filling(1 << 14), 0),
            with_code: FxHashSet::default(),
        }
    }

    /// Stacks are by far the most numerous definitions, so they run out of ids first.
    pub fn is_full(&self) -> bool {
        self.stacks.defined() == u32::MAX
    }

    pub fn thread(&mut self, thread: &NewThread<'_>) -> u32 {
        let thread = record::Thread {
            task: thread.task,
            process_start_ns: thread.process_start_ns,
            process_name: self.text(before_nul(thread.process_name)),
            name: self.text(before_nul(thread.name)),
        };
        self.threads.get(&thread).unwrap_or_else(|| {
            self.out.put(&Record::Thread(thread));
            self.threads.define(thread)
        })
    }

    /// The id of the stack of `frames`, which come leaf first.
    pub fn stack(&mut self, pid: u32, frames: &[NewFrame]) -> Recent {
        let mut stack = 0;
        let mut new = record::Stacks {
            parent: 0,
            frames: Vec::new(),
        };
        for frame in frames.iter().rev() {
            let frame = self.frame(pid, frame);
            let known = if new.frames.is_empty() {
                self.stacks.get(&(stack, frame))
            } else {
                None
            };
            if let Some(known) = known {
                (stack, new.parent) = (known, known);
            } else {
                new.frames.push(frame);
                stack = self.stacks.define((stack, frame));
            }
        }
        if !new.frames.is_empty() {
            self.out.put(&Record::Stacks(new));
        }
        Recent::new(stack, self.stacks.defined())
    }

    fn frame(&mut self, pid: u32, frame: &NewFrame) -> u32 {
        let &NewFrame {
            module,
            address,
            offset,
            kernel,
            is_return_address,
        } = frame;
        let inside = |offset: u64| offset.saturating_sub(is_return_address.into());
        let (location, offset) = if Some(module) == self.predefined {
            (u32::try_from(offset).unwrap_or(u32::MAX), 0)
        } else if self.symbolizer.is_jit(module) {
            let mapping = address.checked_sub(offset).filter(|&start| start != 0);
            let address = inside(address);
            (self.jit_location(module, pid, address, mapping), address)
        } else {
            (self.location(module, inside(offset)), inside(offset))
        };
        let key = (location, address, kernel, is_return_address);
        self.frames.get(&key).unwrap_or_else(|| {
            let frame = record::Frame {
                location: Recent::new(location, self.locations.defined()),
                bias: address.wrapping_sub(offset).cast_signed(),
                kernel,
                is_return_address,
            };
            self.out.put(&Record::Frame(frame));
            self.frames.define(key)
        })
    }

    pub fn module(&mut self, module: ModuleId) -> u32 {
        let index = module.0 as usize;
        if self.module_ids.len() <= index {
            self.module_ids.resize(index + 1, None);
        }
        if let Some(id) = self.module_ids[index] {
            return id;
        }
        let name = self.symbolizer.module_name(module).to_vec();
        let name = self.text(&name);
        let symbols = self.symbolizer.module(module);
        let (build_id, segments) = (
            symbols.build_id().to_vec(),
            symbols.segments().map(<[_]>::to_vec),
        );
        let id = self.new_module(name, build_id);
        if let Some(segments) = segments {
            self.out.put(&Record::Segments(segments));
        }
        self.module_ids[index] = Some(id);
        id
    }

    pub fn new_module(&mut self, name: TextId, build_id: Vec<u8>) -> u32 {
        self.out
            .put(&Record::Module(record::Module { name, build_id }));
        self.defined_modules += 1;
        self.defined_modules - 1
    }

    /// A function that has a name and no place in its module.
    pub fn new_function(&mut self, module: u32, name: TextId) -> u32 {
        self.out.put(&Record::Function(record::Function {
            module,
            start: 0,
            name: Some(name),
        }));
        self.functions.skip()
    }

    /// A frame at a new location in such a function.
    pub fn new_frame(&mut self, function: u32, line: Option<record::Line>) -> NewFrame {
        self.out.put(&Record::Location(record::Location {
            function,
            displacement: 0,
            line,
            inlined: Vec::new(),
        }));
        let add_module = || self.symbolizer.add_module(b"[jit]", ModuleSource::Jit);
        NewFrame {
            module: *self.predefined.get_or_insert_with(add_module),
            address: 0,
            offset: self.locations.skip().into(),
            kernel: false,
            is_return_address: false,
        }
    }

    fn function(&mut self, module: ModuleId, start: u64, name: Option<&str>) -> u32 {
        let key = (module, start, name.is_some());
        self.functions.get(&key).unwrap_or_else(|| {
            let name = name.map(|name| self.text(name.as_bytes()));
            let function = record::Function {
                module: self.module(module),
                start,
                name,
            };
            self.out.put(&Record::Function(function));
            self.functions.define(key)
        })
    }

    fn location(&mut self, module: ModuleId, offset: u64) -> u32 {
        if let Some(id) = self.locations.get(&(module, offset)) {
            return id;
        }
        let resolved = self.symbolizer.resolve(module, offset);
        let start = resolved.extent.start;
        let function = self.function(module, start, resolved.name.as_deref());
        let location = self.resolved(function, offset - start, &resolved);
        self.out.put(&Record::Location(location));
        self.locations.define((module, offset))
    }

    fn jit_location(
        &mut self,
        module: ModuleId,
        pid: u32,
        address: u64,
        mapping: Option<u64>,
    ) -> u32 {
        if let Some(&id) = self.jit_locations.get(&(pid, address)) {
            return id;
        }
        if self.jit_locations.len() >= MAX_JIT_LOCATIONS {
            self.jit_locations.clear();
        }
        let module = self.module(module);
        if self.jit_addresses.len() < MAX_JIT_ADDRESSES {
            self.jit_addresses.insert(address);
        }
        if let Some(start) = mapping.filter(|&start| start < address) {
            self.out.put(&Record::JitMapping(start));
        }
        self.out.put(&Record::JitLocation(record::JitLocation {
            module,
            pid,
            address,
        }));
        let id = self.locations.skip();
        self.jit_locations.insert((pid, address), id);
        id
    }

    /// Later samples at `addresses` are in other code than earlier ones.
    pub fn forget_jit(&mut self, pid: u32, addresses: RangeInclusive<u64>) {
        let range = (pid, *addresses.start())..=(pid, *addresses.end());
        let stale: Vec<_> = self
            .jit_locations
            .range(range)
            .map(|(&key, _)| key)
            .collect();
        for key in stale {
            self.jit_locations.remove(&key);
        }
    }

    /// Keeps the instructions of the function that `leaf` is in, if its file has them.
    pub fn leaf_code(&mut self, leaf: &NewFrame) {
        let key = (
            leaf.module,
            leaf.offset.saturating_sub(leaf.is_return_address.into()),
        );
        if self.leaves.get(&key).is_some() {
            return;
        }
        self.leaves.define(key);
        let module = self.symbolizer.module(leaf.module);
        let extent = module.resolve(key.1).extent;
        if !self.with_code.contains(&(leaf.module, extent.start))
            && let Some(bytes) = module.code(&extent)
        {
            self.code(leaf.module, extent.start, &bytes);
        }
    }

    pub fn code(&mut self, module: ModuleId, start: u64, bytes: &[u8]) {
        if !self.with_code.insert((module, start)) {
            return;
        }
        let bytes = &bytes[..bytes.len().min(MAX_CODE)];
        let around = self.symbolizer.module(module).surroundings(start, bytes);
        let module = self.module(module);
        let code = self.listing(module, start, bytes, &around);
        self.out.put(&Record::Code(code));
    }
}

/// The kernel keeps a task's name in a fixed array, with stale bytes after the terminator.
fn before_nul(name: &[u8]) -> &[u8] {
    name.split(|&byte| byte == 0).next().unwrap_or(name)
}
