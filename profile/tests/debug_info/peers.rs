//! What other people's tools say of a place. Their names go through our demangler, which has its own tests.

use std::path::Path;

use serde_json::Value;

use crate::answers::{Answer, Call, Place};
use crate::sh;

fn call(name: &str, file: &str, line: u64) -> Call {
    Call {
        name: (!["", "??"].contains(&name)).then(|| demangle::demangle(name.as_bytes())),
        line: (line > 0).then(|| (file.into(), line)),
    }
}

fn ask(tool: &str, program: &Path, places: &[Place]) -> String {
    let input = tempfile::NamedTempFile::new().unwrap();
    let addresses = places.iter().map(|it| format!("{:#x}\n", it.address));
    std::fs::write(&input, addresses.collect::<String>()).unwrap();
    let script = format!("{tool} -e program < '{}'", input.path().display());
    sh(program.parent().unwrap(), &script)
}

pub fn llvm_symbolizer(program: &Path, places: &[Place]) -> Vec<Answer> {
    let tool = "llvm-symbolizer-19 --no-debuginfod --no-demangle --output-style=JSON";
    let frame = |it: &Value| {
        let text = |key| it[key].as_str().unwrap();
        let line = it["Line"].as_u64().unwrap();
        call(text("FunctionName"), text("FileName"), line)
    };
    let answer = |line: &str| {
        let reply: Value = serde_json::from_str(line).unwrap();
        let frames = reply["Symbol"].as_array().unwrap();
        frames.iter().rev().map(frame).collect()
    };
    ask(tool, program, places).lines().map(answer).collect()
}

/// It names a function as DWARF does, whatever the symbol table says.
pub fn addr2line(program: &Path, places: &[Place]) -> Vec<Answer> {
    let frame = |pair: &[&str]| {
        let position = pair[1].split(" (discriminator").next().unwrap();
        let (file, line) = position.rsplit_once(':').unwrap();
        call(pair[0], file, line.parse().unwrap_or(0))
    };
    let answer = |reply: &str| {
        let lines: Vec<_> = reply.lines().skip(1).collect();
        lines.chunks(2).rev().map(frame).collect()
    };
    let replies = ask("addr2line -afi", program, places);
    replies.split("\n0x").map(answer).collect()
}
