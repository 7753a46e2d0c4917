//! The places that are asked about, and what vmprof says of them.

use std::fs::File;
use std::path::{Path, PathBuf};

use object::read::File as Program;
use object::{Object, ObjectSection, ObjectSymbol, SymbolKind};
use profile::{Format, Host, Image, ModuleSource, NewFrame, Recording, SourceLine, Symbolizer};
use profile_harness::builder::{Builder, header};
use serde_json::Value;

use crate::machine::Machine;
use crate::storage::{Storage, Time};

pub struct Place {
    pub address: u64,
    pub offset: u64,
    /// The symbols of the function around it. Identical functions that were merged leave several.
    pub names: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Call {
    pub name: Option<String>,
    pub line: Option<(PathBuf, u64)>,
}

/// The function, and then each call that is inlined into it.
pub type Answer = Vec<Call>;

/// Bytes spread evenly over the functions of `program`.
pub fn places(program: &Path) -> Vec<Place> {
    const MOST: usize = 20_000;
    let bytes = std::fs::read(program).unwrap();
    let program = Program::parse(&bytes[..]).unwrap();
    let text = program.section_by_name(".text").unwrap();
    let mut all: Vec<_> = (program.symbols())
        .filter(|it| it.kind() == SymbolKind::Text && it.section_index() == Some(text.index()))
        .flat_map(|it| (it.address()..it.address() + it.size()).map(move |at| (at, it.index())))
        .collect();
    all.sort_by_key(|&(address, _)| address);
    let all: Vec<_> = all.chunk_by(|a, b| a.0 == b.0).collect();
    let name = |&(_, index): &(u64, _)| {
        demangle::demangle(
            program
                .symbol_by_index(index)
                .unwrap()
                .name_bytes()
                .unwrap(),
        )
    };
    let place = |symbols: &[(u64, _)]| Place {
        address: symbols[0].0,
        offset: symbols[0].0 - text.address() + text.file_range().unwrap().0,
        names: symbols.iter().map(name).collect(),
    };
    let step = all.len().div_ceil(MOST);
    all.into_iter().step_by(step).map(place).collect()
}

/// For the program that `machine` has installed.
pub fn ours(machine: &Machine, storage: &Storage, places: &[Place]) -> Vec<Answer> {
    let image = Image::from(File::open(machine.installed(storage)).unwrap());
    let source = match storage.time {
        Time::WhileRecording => return at_once(machine, storage, image, places),
        Time::Later => ModuleSource::Elf(image),
        Time::LaterByBuildId => ModuleSource::Unknown {
            build_id: image.build().unwrap().0,
        },
    };
    let file = recorded(storage, source, places);
    std::fs::remove_file(machine.installed(storage)).unwrap();
    let recording = Recording::read_and_name(&file[..], |_| Some(machine.roots())).unwrap();
    let mut lines = Vec::new();
    Format::Jsonl.write(&recording, &mut lines).unwrap();
    let call = |frame: &Value| Call {
        name: frame["symbol"].as_str().map(Into::into),
        line: (frame["file"].as_str().map(Into::into)).zip(frame["line"].as_u64()),
    };
    let answer = |line: &str| {
        let sample: Value = serde_json::from_str(line).unwrap();
        let frames = sample["frames"].as_array().unwrap();
        frames.iter().rev().map(call).collect()
    };
    str::from_utf8(&lines)
        .unwrap()
        .lines()
        .map(answer)
        .collect()
}

fn at_once(machine: &Machine, storage: &Storage, image: Image, places: &[Place]) -> Vec<Answer> {
    let mut symbolizer = Symbolizer::new(machine.roots());
    let module = symbolizer.add_module(storage.path.as_bytes(), ModuleSource::Elf(image));
    let call = |name, line: Option<SourceLine>| Call {
        name,
        line: line.map(|it| (it.file.into(), it.line.into())),
    };
    let answer = |place: &Place| {
        let found = symbolizer.resolve(module, place.offset);
        let inlined = (found.inlined.into_iter()).map(|it| call(Some(it.name), it.line));
        std::iter::once(call(found.name, found.line))
            .chain(inlined)
            .collect()
    };
    places.iter().map(answer).collect()
}

/// One sample at each place, with no folders to find debug files in.
fn recorded(storage: &Storage, source: ModuleSource, places: &[Place]) -> Vec<u8> {
    let mut builder = Builder::new(&header(Host::Kvm));
    let module = builder.recorder.add_module(storage.path.as_bytes(), source);
    for place in places {
        let frame = NewFrame {
            module,
            address: place.address,
            offset: place.offset,
            kernel: false,
            is_return_address: false,
        };
        builder.add_frames(1, &[frame]);
    }
    builder.finish()
}
