//! Function, inlined calls, file and line agree with another tool's, however they were stored.

use crate::answers::{Answer, Call, Place, ours, places};
use crate::machine::Machine;
use crate::storage::{Content, EMBEDDED, NO_SYMBOLS};
use crate::toolchains::{Toolchain, clang, gcc, gcc_and_llvm_dwp, rustc};
use crate::{peers, sh};

/// Builds with the flags, and gives the places to ask about and a peer's answers.
type Reference = fn(&Machine, &Toolchain, &str) -> Expected;

struct Expected {
    places: Vec<Place>,
    with_symbols: Vec<Answer>,
    from_dwarf: Vec<Answer>,
}

/// llvm-symbolizer reads the program before it is taken apart, since it knows neither dwz nor MiniDebugInfo.
fn by_llvm(machine: &Machine, toolchain: &Toolchain, flags: &str) -> Expected {
    machine.build(toolchain, flags);
    let program = machine.path("build/program");
    let places = places(&program);
    let with_symbols = peers::llvm_symbolizer(&program, &places);
    sh(&machine.path("build"), NO_SYMBOLS.script);
    let from_dwarf = peers::llvm_symbolizer(&program, &places);
    Expected {
        places,
        with_symbols,
        from_dwarf,
    }
}

/// addr2line reads a twin with plain DWARF 4: it knows no split DWARF, and mistakes DWARF 5's files.
fn by_binutils(machine: &Machine, toolchain: &Toolchain, flags: &str) -> Expected {
    let code = || sh(&machine.path("build"), "readelf -x .text program");
    let plain = format!("{flags} -gdwarf-4 -gno-split-dwarf -fno-debug-types-section");
    machine.build(toolchain, &plain);
    machine.install(&EMBEDDED);
    let twin = machine.installed(&EMBEDDED);
    machine.build(toolchain, flags);
    assert!(code() == sh(twin.parent().unwrap(), "readelf -x .text program"));

    let places = places(&machine.path("build/program"));
    sh(twin.parent().unwrap(), NO_SYMBOLS.script);
    let from_dwarf = peers::addr2line(&twin, &places);
    let mut with_symbols = from_dwarf.clone();
    for (answer, place) in with_symbols.iter_mut().zip(&places) {
        answer[0].name = Some(place.names[0].clone());
    }
    Expected {
        places,
        with_symbols,
        from_dwarf,
    }
}

impl Expected {
    /// Two tools that both found nothing would agree.
    fn assert_is_rich(&self, build: &str) {
        let total = self.places.len();
        assert!(total > 1000, "{build}: {total} places");
        for answers in [&self.with_symbols, &self.from_dwarf] {
            assert_eq!(answers.len(), total, "{build}");
            let lines = answers.iter().filter(|it| it[0].line.is_some()).count();
            let inlined = answers.iter().filter(|it| it.len() > 1).count();
            assert!(
                lines * 4 > total * 3 && inlined * 4 > total,
                "{build}: of {total} places, {lines} have lines and {inlined} inlined calls"
            );
        }
    }

    fn answer(&self, index: usize, content: Content) -> Answer {
        match content {
            Content::Everything => self.with_symbols[index].clone(),
            Content::DwarfOnly => self.from_dwarf[index].clone(),
            Content::SymbolsOnly => vec![Call {
                name: self.with_symbols[index][0].name.clone(),
                line: None,
            }],
        }
    }
}

/// Of several symbols for one function, LLVM takes the last, and vmprof the one that a caller would write.
fn differ_by_alias(place: &Place, ours: &Answer, theirs: &Answer) -> bool {
    let is_symbol = |call: &Call| place.names.iter().any(|it| Some(it) == call.name.as_ref());
    is_symbol(&ours[0])
        && is_symbol(&theirs[0])
        && ours[0].line == theirs[0].line
        && ours[1..] == theirs[1..]
}

/// Prints the agreement of each way, and fails if any is under 99.9%.
fn assert_agrees(toolchain: &Toolchain, reference: Reference) {
    let (machine, mut faults) = (Machine::new(), String::new());
    for (flags, storages) in &toolchain.builds {
        let build = format!("{} {flags}", toolchain.name);
        let expected = reference(&machine, toolchain, flags);
        expected.assert_is_rich(&build);
        let total = expected.places.len();
        for storage in storages {
            machine.install(storage);
            let found = ours(&machine, storage, &expected.places);
            assert_eq!(found.len(), total);
            let theirs = |index| expected.answer(index, storage.content);
            let (aliases, wrong): (Vec<_>, Vec<_>) = (0..total)
                .filter(|&at| found[at] != theirs(at))
                .partition(|&at| differ_by_alias(&expected.places[at], &found[at], &theirs(at)));
            let share = 100.0 * (total - wrong.len()) as f64 / total as f64;
            let row = format!(
                "{share:7.3}% of {total:5}, {:3} by an alias  {build}: {}",
                aliases.len(),
                storage.name
            );
            println!("{row}");
            if wrong.len() * 1000 > total {
                let at = wrong[wrong.len() / 2];
                faults += &format!(
                    "{row}\n  at {:#x}\n  ours   {:?}\n  theirs {:?}\n",
                    expected.places[at].address,
                    found[at],
                    theirs(at)
                );
            }
        }
    }
    assert!(faults.is_empty(), "{faults}");
}

#[test]
fn gcc_agrees_with_binutils() {
    assert_agrees(&gcc("gcc", "main.c"), by_binutils);
}

#[test]
#[ignore = "needs LLVM"]
fn gcc_agrees_with_llvm() {
    assert_agrees(&gcc_and_llvm_dwp("gcc", "main.c"), by_llvm);
}

#[test]
#[ignore = "needs LLVM"]
fn gcc_agrees_with_llvm_on_cpp() {
    assert_agrees(&gcc_and_llvm_dwp("g++", "main.cpp"), by_llvm);
}

#[test]
#[ignore = "needs LLVM and Clang"]
fn clang_agrees_with_llvm() {
    assert_agrees(&clang("clang-16", "main.c"), by_llvm);
    assert_agrees(&clang("clang-19", "main.c"), by_llvm);
}

#[test]
#[ignore = "needs LLVM and Clang"]
fn clang_agrees_with_llvm_on_cpp() {
    assert_agrees(&clang("clang++-19", "main.cpp"), by_llvm);
}

#[test]
#[ignore = "needs LLVM"]
fn rustc_agrees_with_llvm() {
    assert_agrees(&rustc(), by_llvm);
}
