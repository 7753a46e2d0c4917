//! Tells functions apart, and gives their names, files and lines.

use std::cell::Cell;
use std::ops::RangeInclusive;

use super::heap::{Heap, Tagged};
use super::lines::{Lines, Uncounted};
use crate::fingerprint::Fingerprint;
use crate::{Language, Site};

const ANONYMOUS: &str = "(anonymous)";
/// As in V8's stack traces, for what `eval` and `new Function` compile.
const NO_FILE: &str = "<anonymous>";

const SCRIPT_IN_DEBUG_INFO: u8 = 24;
const FUNCTION_IN_WRAPPER: u8 = 8;
/// In a `ScopeInfo`'s flags. All functions have it, but not the top level of a script, a module or an `eval`.
const HAS_INFERRED_NAME: u64 = 1 << 14;
/// From this many locals on, a `ScopeInfo` has one hash table in place of their names.
const MAX_INLINED_NAMES: u32 = 75;

/// A `SharedFunctionInfo` that has a script.
#[derive(Clone, Copy)]
pub(super) struct Function {
    scope_info: Tagged,
    literal_id: u32,
    script: Script,
}

#[derive(Clone, Copy)]
pub(super) struct Script {
    identity: Fingerprint,
    source: Tagged,
    name: Tagged,
    line_offset: i32,
}

/// What a `ScopeInfo` says of its function.
struct Scope {
    name: String,
    positions: RangeInclusive<u32>,
}

/// Reads the functions of one isolate, in one walk.
#[derive(Clone, Copy)]
pub(super) struct Functions<'a> {
    pub heap: Heap<'a>,
    /// Each isolate numbers its own scripts and its own optimised code.
    pub isolate: Fingerprint,
    pub last_script: &'a Cell<Option<(Tagged, Script)>>,
}

impl Function {
    #[inline]
    pub fn identity(&self) -> Fingerprint {
        self.script.identity.and(self.literal_id.into())
    }
}

impl Functions<'_> {
    /// The `SharedFunctionInfo` of a `JSFunction`.
    #[inline]
    pub fn shared(self, closure: Tagged) -> Option<Tagged> {
        self.heap.field(closure, self.heap.layout.function.shared)
    }

    /// The `SharedFunctionInfo` that deoptimization data names.
    #[inline]
    pub fn unwrapped(self, pointer: Tagged) -> Option<Tagged> {
        let Some(wrapper) = self.heap.layout.types.shared_function_wrapper else {
            return Some(pointer);
        };
        match self.heap.object(pointer, FUNCTION_IN_WRAPPER)? {
            object if object.instance_type == wrapper => object.field(FUNCTION_IN_WRAPPER),
            _ => Some(pointer),
        }
    }

    /// Tells functions apart with no look at their objects' types. It is `Some(None)` for a native function.
    #[inline]
    pub fn unchecked_identity(self, shared: Tagged) -> Option<Option<Fingerprint>> {
        let (heap, layout) = (self.heap, &self.heap.layout.function);
        let literal_id = (heap.memory).u32(shared.address()? + layout.literal_id.into())?;
        if is_native(literal_id) {
            return Some(None);
        }
        let script = heap.field(shared, layout.script)?;
        // The script's id is in the upper half.
        let ids = heap.field(script, layout.script_id)?.0 ^ u64::from(literal_id);
        Some(Some(self.isolate.and(script.0).and(ids)))
    }

    /// `None` for a native function too.
    #[inline]
    pub fn function(self, shared: Tagged) -> Option<Function> {
        let (types, layout) = (&self.heap.layout.types, &self.heap.layout.function);
        let shared = (self.heap).typed(shared, types.shared_function, layout.literal_id)?;
        Some(Function {
            scope_info: shared.field(layout.scope_info)?,
            literal_id: shared.u32(layout.literal_id).filter(|&it| !is_native(it))?,
            script: self.script(shared.field(layout.script)?)?,
        })
    }

    #[inline]
    fn script(self, pointer: Tagged) -> Option<Script> {
        if let Some((_, script)) = self.last_script.get().filter(|last| last.0 == pointer) {
            return Some(script);
        }
        let (heap, types) = (self.heap, &self.heap.layout.types);
        let layout = &heap.layout.function;
        let mut object = heap.object(pointer, layout.script_id)?;
        if object.instance_type == types.debug_info {
            // V8 11 puts this in between, for a debugger or for coverage.
            object = heap.object(object.field(SCRIPT_IN_DEBUG_INFO)?, layout.script_id)?;
        }
        (object.instance_type == types.script).then_some(())?;
        let id = object.field(layout.script_id)?.natural()?;
        let script = Script {
            identity: self.isolate.and(id.into()).and(object.at.0),
            source: object.field(layout.source)?,
            name: object.field(layout.file)?,
            line_offset: object.field(layout.line_offset)?.integer()?,
        };
        self.last_script.set(Some((pointer, script)));
        Some(script)
    }

    fn scope(self, function: &Function) -> Option<Scope> {
        let (heap, layout) = (self.heap, &self.heap.layout.function);
        let info = heap.typed(function.scope_info, heap.layout.types.scope_info, 0)?;
        let slot = |index: u64| heap.word((info.at + 8).element(index, 8));
        // They were a small integer until V8 13.
        let flags = slot(0)?;
        if flags.natural().map_or(flags.0, u64::from) & HAS_INFERRED_NAME == 0 {
            return (function.literal_id == 0).then(|| Scope {
                name: String::new(),
                positions: 0..=u32::MAX,
            });
        }
        let locals = slot(layout.local_count.into())?.natural()?;
        let names = if locals < MAX_INLINED_NAMES {
            locals
        } else {
            1
        };
        // After the locals come the function's name, its slot in the context and its inferred name.
        let own = u64::from(layout.first_local) + u64::from(names) + u64::from(locals);
        let name_at = |index| match slot(index)? {
            Tagged(0) => Some(String::new()),
            string => heap.text(string),
        };
        let mut name = name_at(own)?;
        if name.is_empty() && heap.string_length(slot(own + 2)?).is_some() {
            name = name_at(own + 2)?;
        }
        let start = match layout.has_fixed_positions {
            true => u64::from(layout.local_count) + 1,
            false => own + 3,
        };
        // The function that wraps a CommonJS module starts before its source does.
        let position = |index| Some(slot(index)?.integer()?.max(0).cast_unsigned());
        let positions = position(start)?..=position(start + 1)?;
        Some(Scope { name, positions })
    }

    /// Without a position in the function, the line is its first.
    pub fn site(self, lines: &mut Lines, function: &Function, at: Option<u32>) -> Option<Site> {
        let (Scope { name, positions }, script) = (self.scope(function)?, function.script);
        let at = (at.filter(|at| positions.contains(at))).unwrap_or(*positions.start());
        let line = match lines.before(self.heap, script.identity, script.source, at) {
            Ok(before) => (u32::try_from(before + 1).ok())
                .and_then(|line| line.checked_add_signed(script.line_offset))
                .filter(|&line| line > 0),
            Err(Uncounted::Never) => None,
            Err(Uncounted::NotYet) => return None,
        };
        self.heap.object(script.name, 0)?;
        let file = match self.heap.string_length(script.name) {
            None | Some(0) => NO_FILE.into(),
            Some(_) => path_of(self.heap.text(script.name)?),
        };
        Some(Site {
            language: Language::JavaScript,
            function: if name.is_empty() {
                ANONYMOUS.into()
            } else {
                name
            },
            file,
            line,
        })
    }
}

/// Only the parser gives out ids. A builtin or a function of the embedder's has -1, and its native frames say all
/// that there is to say.
fn is_native(literal_id: u32) -> bool {
    literal_id.cast_signed() < 0
}

/// ES modules are named by URLs.
fn path_of(name: String) -> String {
    let Some(url) = name.strip_prefix("file://") else {
        return name;
    };
    let mut rest = url.split(['?', '#']).next().unwrap_or(url).as_bytes();
    let mut path = Vec::new();
    while let Some((&first, after)) = rest.split_first() {
        let digit = |index| char::from(*after.get(index)?).to_digit(16);
        let escaped = || u8::try_from(digit(0)? * 16 + digit(1)?).ok();
        let (byte, digits) = match (first, escaped()) {
            (b'%', Some(byte)) => (byte, 2),
            _ => (first, 0),
        };
        path.push(byte);
        rest = after.get(digits..).unwrap_or_default();
    }
    String::from_utf8_lossy(&path).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_file_urls_become_paths() {
        let path = |name: &str| path_of(name.into());
        assert_eq!(path("file:///a%20b/%C3%A9.mjs?v=2"), "/a b/é.mjs");
        assert_eq!(path("file:///100%/%2"), "/100%/%2");
        assert_eq!(path("node:internal/a%20b"), "node:internal/a%20b");
    }
}
