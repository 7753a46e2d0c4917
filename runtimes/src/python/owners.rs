//! Finds a qualified name up to 3.10, where code does not have one and a frame does not know its function.
//!
//! The function is looked for on its caller's stack of values, and then from its module's globals.

use super::frames::Frame;
use super::layout::{Layout, Owners};
use crate::memory::{Address, Memory};

const MAX_VISITS: u32 = 8000;
/// Enough for a method in a nested class, behind two decorators.
const MAX_DEPTH: u32 = 7;
const MAX_ITEMS: u64 = 4096;
const MAX_STACK_SLOTS: u32 = 64;
/// Of an object of any other type, such as a cell, a property or a bound method.
const WORDS_TRIED: u64 = 5;

const OB_TYPE: u64 = 8;
const OBJECT_HEADER: u64 = 16;
const CO_OPTIMIZED: u32 = 1;
const HEAP_TYPE: u64 = 1 << 9;
const HAS_GC: u64 = 1 << 14;
const DICT_SUBCLASS: u64 = 1 << 29;
const TYPE_SUBCLASS: u64 = 1 << 31;

/// Of `PyDictKeysObject`, which is in no installed header. An index, and then the entries, follow it.
const DK_SIZE: u64 = 8;
const DK_NENTRIES: u64 = 32;
const DK_INDICES: u64 = 40;
const ENTRY_SIZE: u64 = 24;
const ME_VALUE: u64 = 16;

struct Search<'a> {
    memory: Memory<'a>,
    layout: &'a Layout,
    owners: &'a Owners,
    code: Address,
    file: Option<Address>,
    visits: u32,
}

/// `name` itself if no owner is found, which is right for the body of a module or of its classes.
pub(super) fn qualify(
    memory: Memory,
    layout: &Layout,
    owners: &Owners,
    frame: &Frame,
    name: String,
) -> String {
    let mut search = Search {
        memory,
        layout,
        owners,
        code: frame.code,
        file: memory.pointer(frame.code + layout.code.file),
        visits: 0,
    };
    if name == "<module>" {
        return name;
    }
    (search.on_callers_stack(frame.at))
        .or_else(|| search.in_dict(memory.pointer(frame.at + owners.globals)?, 0))
        .unwrap_or(name)
}

impl<'a> Search<'a> {
    fn on_callers_stack(&mut self, frame: Address) -> Option<String> {
        let (memory, layout) = (self.memory, &self.layout.frame);
        let caller = memory.pointer(frame + layout.previous)?;
        let slots = memory.u32(memory.pointer(caller + layout.code)? + self.owners.stack_size)?;
        let stack = memory.pointer(caller + self.owners.value_stack)?;
        (0..slots.min(MAX_STACK_SLOTS))
            .find_map(|slot| self.visit(memory.pointer(stack.element(slot, 8))?, MAX_DEPTH - 2))
    }

    fn is_named(&self, kind: Address, name: &str) -> bool {
        let at = self.memory.pointer(kind + self.owners.type_name);
        at.and_then(|at| self.memory.c_string(at, name.len() + 1))
            .is_some_and(|it| it == name)
    }

    fn spend(&mut self, depth: u32) -> Option<()> {
        self.visits += 1;
        (self.visits < MAX_VISITS && depth < MAX_DEPTH).then_some(())
    }

    fn visit(&mut self, object: Address, depth: u32) -> Option<String> {
        self.spend(depth)?;
        let (memory, owners) = (self.memory, self.owners);
        let kind = memory.pointer(object + OB_TYPE)?;
        let flags = memory.u64(kind + owners.type_flags)?;
        if flags & TYPE_SUBCLASS != 0 {
            (memory.u64(object + owners.type_flags)? & HEAP_TYPE != 0).then_some(())?;
            self.in_dict(memory.pointer(object + owners.type_dict)?, depth + 1)
        } else if flags & DICT_SUBCLASS != 0 {
            self.in_dict(object, depth + 2)
        } else if flags & HAS_GC == 0 || self.is_named(kind, "module") {
            None
        } else if self.is_named(kind, "function") {
            self.in_function(object, depth)
        } else {
            let words = (0..WORDS_TRIED).map(|word| (object + OBJECT_HEADER).element(word, 8));
            (words.filter_map(|at| memory.pointer(at))).find_map(|it| self.visit(it, depth + 1))
        }
    }

    fn in_function(&mut self, function: Address, depth: u32) -> Option<String> {
        let (memory, layout) = (self.memory, self.layout);
        let code = memory.pointer(function + self.owners.function_code)?;
        let text = |at| layout.objects.text(memory, memory.pointer(at)?);
        if memory.pointer(code + layout.code.file) == self.file {
            let (own, qualified) = (
                text(code + layout.code.name)?,
                text(function + self.owners.function_name)?,
            );
            // `functools.wraps` gives a function the name of another.
            if qualified.rsplit('.').next() == Some(&own)
                && let Some(found) = self.in_code(code, qualified, 0)
            {
                return Some(found);
            }
        }
        let cells = self.items(memory.pointer(function + self.owners.closure)?);
        (cells.filter_map(|cell| memory.pointer(cell + OBJECT_HEADER)))
            .find_map(|it| self.visit(it, depth + 1))
    }

    /// Names nested code as the compiler does.
    fn in_code(&mut self, code: Address, name: String, depth: u32) -> Option<String> {
        if code == self.code {
            return Some(name);
        }
        self.spend(depth)?;
        let (memory, layout) = (self.memory, self.layout);
        let is_function = memory.u32(code + self.owners.flags)? & CO_OPTIMIZED != 0;
        let is_comprehension = name.ends_with('>') && !name.ends_with("<lambda>");
        let scope = if is_function && !is_comprehension {
            ".<locals>"
        } else {
            ""
        };
        let kind = memory.pointer(code + OB_TYPE);
        (self.items(memory.pointer(code + self.owners.constants)?))
            .filter(|&constant| memory.pointer(constant + OB_TYPE) == kind)
            .find_map(|inner| {
                let own =
                    (layout.objects).text(memory, memory.pointer(inner + layout.code.name)?)?;
                self.in_code(inner, format!("{name}{scope}.{own}"), depth + 1)
            })
    }

    fn items(&self, tuple: Address) -> impl Iterator<Item = Address> + use<'a> {
        let (memory, first) = (self.memory, tuple + self.owners.tuple_items);
        let count = memory.u64(tuple + self.layout.objects.size).unwrap_or(0);
        (0..count.min(MAX_ITEMS)).map_while(move |index| memory.pointer(first.element(index, 8)))
    }

    /// The last entries first: a module's own functions come after what it imports.
    fn in_dict(&mut self, dict: Address, depth: u32) -> Option<String> {
        self.spend(depth)?;
        let memory = self.memory;
        let keys = memory.pointer(dict + self.owners.dict_keys)?;
        let (size, count) = (memory.u64(keys + DK_SIZE)?, memory.u64(keys + DK_NENTRIES)?);
        let index_width = match size {
            ..=0xff => 1,
            0x100..=0xffff => 2,
            _ => 4,
        };
        let (first, step) = match memory.pointer(dict + self.owners.dict_values) {
            Some(values) => (values, 8),
            None => (
                (keys + DK_INDICES).element(size, index_width) + ME_VALUE,
                ENTRY_SIZE,
            ),
        };
        let values = (0..count.min(MAX_ITEMS))
            .rev()
            .map(|index| first.element(index, step));
        (values.filter_map(|at| memory.pointer(at))).find_map(|value| self.visit(value, depth))
    }
}
