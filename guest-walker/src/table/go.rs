//! Turns Go's function table into rows.
//!
//! Unlike Go's `.debug_frame`, this table survives stripping, and marks the functions that
//! change stacks.

use super::go_functions::{Function, FunctionTable};
use super::program::{Code, Elf};
use super::rows::Rows;
use super::rule::{GoLayout, GoRole, GoScheduler, Rule, Standard};
use super::{go_layout, go_switch};
use crate::flat;

const CLONE: &[u8] = b"runtime.clone";

/// Gives `None` if the file has no Go function table in a known layout.
pub(super) fn add_rows(elf: &Elf, code: &Code, rows: &mut Rows) -> Option<()> {
    let table = FunctionTable::of(elf)?;
    let runtime = Runtime::of(&table, code);

    // Many functions share one list of sizes, so the table's length does not bound the work.
    let mut budget: usize = 1 << 26;
    let mut switchers_left = go_switch::MAX_FUNCTIONS;
    for function in table.functions() {
        let Some(first) = function.frame_sizes().next() else {
            continue;
        };
        let entry = (code.file_offset(first.0.start)).filter(|_| !rows.is_full())?;
        rows.begin(function.extent.clone());
        let mut end = function.extent.start;
        if function.writes_sp && !is_root(&function) {
            switchers_left = switchers_left.checked_sub(1)?;
            for instruction in go_switch::instructions(&function, code) {
                let rule = match instruction.size {
                    None => Rule::Unknown,
                    Some(size) if instruction.has_switched => {
                        runtime.switched_rule(&function, entry, size, rows)
                    }
                    Some(size) if instruction.is_past_system_call && function.name == CLONE => {
                        Rule::Go {
                            size,
                            role: GoRole::HasCloned,
                        }
                    }
                    Some(size) => rule(&function, size),
                };
                rows.push(instruction.extent.start, rule);
                end = instruction.extent.end;
            }
        } else {
            for (stretch, size) in function.frame_sizes() {
                budget = budget.checked_sub(1)?;
                let rule = size.map_or(Rule::Unknown, |size| rule(&function, size));
                rows.push(stretch.start, rule);
                end = stretch.end;
            }
        }
        rows.push(end, Rule::Unknown);
    }
    Some(())
}

/// Go's other top frames, such as `sigtramp` and `mstart`, have callers.
fn is_root(function: &Function) -> bool {
    function.is_top_frame && matches!(function.name, b"runtime.goexit" | b"runtime.rt0_go")
}

/// For code that is on the stack on which it was called.
fn rule(function: &Function, size: u32) -> Rule {
    let role = match function.name {
        _ if is_root(function) => return Rule::Outermost,
        b"runtime.sigreturn" | b"runtime.sigreturn__sigaction" => return Rule::SignalReturn,
        b"runtime.asyncPreempt" => GoRole::Preempts,
        b"runtime.schedule" | b"runtime.execute" => GoRole::Schedules,
        _ => GoRole::Plain,
    };
    Rule::Go { size, role }
}

/// What the rows of `mcall` and `morestack` need from other functions.
struct Runtime {
    layout: Option<GoLayout>,
    /// The file offset of `morestack_noctxt`, which jumps to `morestack`.
    morestack_stub: Option<u32>,
}

impl Runtime {
    fn of(table: &FunctionTable, code: &Code) -> Self {
        let (mut systemstack, mut morestack, mut stub) = (None, None, None);
        for function in table.functions() {
            // A wrapper for the other calling convention has the same name, but leaves RSP alone.
            match function.name {
                b"runtime.systemstack" if function.writes_sp => systemstack = Some(function.extent),
                b"runtime.morestack" if function.writes_sp => morestack = Some(function.extent),
                b"runtime.morestack_noctxt" => stub = stub.or(Some(function.extent.start)),
                _ => {}
            }
        }
        let both = systemstack.zip(morestack);
        Self {
            layout: both.and_then(|(system, more)| go_layout::derive(code, system, more)),
            morestack_stub: stub.and_then(|stub| code.file_offset(stub)),
        }
    }

    /// For code that may have moved to another stack.
    fn switched_rule(&self, function: &Function, entry: u32, size: u32, rows: &mut Rows) -> Rule {
        let mut scheduler = |stub, passes_goroutine| Rule::GoScheduler {
            position: rows.store(flat::encode(&GoScheduler {
                layout: self.layout,
                entry,
                stub,
                passes_goroutine,
            })),
        };
        match function.name {
            b"runtime.mcall" => scheduler(None, true),
            b"runtime.morestack" => scheduler(self.morestack_stub, false),
            CLONE => Rule::Outermost,
            _ if size == 0 => Rule::GoSwitch { entry },
            _ => Rule::Inferred(Standard::BY_FRAME_POINTER),
        }
    }
}
