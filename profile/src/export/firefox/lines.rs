//! Gives scripts' frames their files and lines, which the library that writes the profile cannot.

use rustc_hash::FxHashMap;
use serde_json::Value;

use crate::read::{Call, Recording};

/// The label under which a script's call waits for [`fill_in`], by its index in the recording.
pub(super) fn placeholder(call: usize) -> String {
    format!("\0{call}")
}

fn awaited<'a>(recording: &'a Recording, label: &Value) -> Option<&'a Call> {
    let index: usize = label.as_str()?.strip_prefix('\0')?.parse().ok()?;
    recording.calls.get(index)
}

fn index(value: &Value) -> Option<usize> {
    value.as_u64()?.try_into().ok()
}

/// Replaces the placeholders in one thread's tables, and makes a function's lines share its entry.
pub(super) fn fill_in(recording: &Recording, thread: &mut Value) -> Option<()> {
    let Value::Array(mut strings) = thread["stringArray"].take() else {
        return None;
    };
    let mut functions = FxHashMap::default();
    for frame in 0..index(&thread["frameTable"]["length"])? {
        let function = index(&thread["frameTable"]["func"][frame])?;
        let name = index(&thread["funcTable"]["name"][function])?;
        let Some(call) = awaited(recording, strings.get(name)?) else {
            continue;
        };
        let symbol = recording.symbol(call.symbol);
        strings[name] = recording.label(symbol).into();
        let shared = *functions.entry(call.symbol).or_insert_with(|| {
            thread["funcTable"]["fileName"][function] = strings.len().into();
            strings.push(recording.text(symbol.module).into());
            function
        });
        thread["frameTable"]["func"][frame] = shared.into();
        thread["frameTable"]["line"][frame] = call.line.map(|it| it.line).into();
    }
    thread["stringArray"] = strings.into();
    Some(())
}
