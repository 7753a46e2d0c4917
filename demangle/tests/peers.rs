//! Measures the demangler against `llvm-cxxfilt` and `c++filt`, on what real compilers emit.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io::{Seek, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

const LIBRARIES: &str = "/usr/lib/x86_64-linux-gnu";
const GCC_LIBRARIES: &str = "/usr/lib/gcc/x86_64-linux-gnu/12";

#[test]
#[ignore = "needs the packages in tests/packages/full/demangle.txt"]
fn cpp_libraries_agree_with_llvm() {
    for library in [
        Path::new(LIBRARIES).join("libLLVM.so.19.1"),
        Path::new(LIBRARIES).join("libclang-cpp.so.19.1"),
        Path::new(GCC_LIBRARIES).join("libstdc++.a"),
    ] {
        let figures = against_llvm(&library.display().to_string(), &symbols(&[&library], "_Z"));
        figures.assert_floor(5000, 0.99);
        assert_eq!(figures.only_peer, 0);
    }
}

#[test]
#[ignore = "needs the packages in tests/packages/full/demangle.txt"]
fn cpp20_from_each_compiler_agrees_with_llvm() {
    for (compiler, module_flag) in [
        ("g++-12", "-fmodules-ts"),
        ("clang++-16", "-xc++-module"),
        ("clang++-19", "-xc++-module"),
    ] {
        let scratch = tempfile::tempdir().unwrap();
        let objects = [("cpp20.cc", "-xc++"), ("module.cc", module_flag)].map(|(source, flag)| {
            let object = scratch.path().join(source).with_extension("o");
            run(Command::new(compiler)
                .current_dir(&scratch)
                .args(["-std=c++20", flag, "-c", "-o"])
                .args([&object, &sample(source)]));
            object
        });
        let figures = against_llvm(compiler, &symbols(&objects, "_Z"));
        figures.assert_floor(500, 0.9);
        assert_eq!(figures.whole, 0);
    }
}

#[test]
#[ignore = "needs the packages in tests/packages/full/demangle.txt"]
fn d_agrees_with_binutils() {
    let names = symbols(&[Path::new(GCC_LIBRARIES).join("libgphobos.a")], "_D");
    // `c++filt` refuses a name with a clone's suffix.
    let names = names
        .iter()
        .map(|name| name.split('.').next().unwrap().to_owned())
        .collect();
    let figures = measure(
        "libgphobos.a",
        &names,
        Command::new("c++filt").args(["-s", "dlang"]),
        d_agrees,
    );
    figures.assert_floor(10_000, 0.99);
    assert_eq!(figures.only_peer, 0);
}

#[test]
#[ignore = "needs the packages in tests/packages/full/demangle.txt"]
fn an_ocaml_program_reads_as_its_source() {
    let scratch = tempfile::tempdir().unwrap();
    std::fs::copy(sample("hot_loop.ml"), scratch.path().join("hot_loop.ml")).unwrap();
    run(Command::new("ocamlopt")
        .current_dir(&scratch)
        .args(["hot_loop.ml", "-o", "program"]));
    let names: BTreeSet<_> = symbols(&[scratch.path().join("program")], "caml")
        .iter()
        .map(|name| demangle::demangle(name.as_bytes()))
        .collect();
    for name in [
        "Hot_loop.+!",
        "Hot_loop.fib'",
        "Hot_loop.two__words_2",
        "Stdlib.List.map",
        "caml_alloc",
    ] {
        assert!(names.contains(name), "{name} is missing");
    }
}

/// Counts of distinct symbols.
#[derive(Debug, Default)]
struct Figures {
    symbols: u32,
    /// Left whole by us.
    whole: u32,
    only_peer: u32,
    only_ours: u32,
    both: u32,
    /// Of `both`.
    agreed: u32,
}

impl Figures {
    fn agreement(&self) -> f64 {
        f64::from(self.agreed) / f64::from(self.both + self.only_peer)
    }

    fn assert_floor(&self, symbols: u32, agreement: f64) {
        assert!(
            self.symbols >= symbols && self.agreement() >= agreement,
            "{self:?}"
        );
    }
}

/// Prints each disagreement too if `DEMANGLE_DIFFERENCES` is set.
fn measure(
    label: &str,
    names: &BTreeSet<String>,
    peer: &mut Command,
    agrees: fn(&str, &str) -> bool,
) -> Figures {
    let mut input = tempfile::tempfile().unwrap();
    names
        .iter()
        .for_each(|name| writeln!(input, "{name}").unwrap());
    input.rewind().unwrap();
    let answers = run(peer.stdin(input));
    assert_eq!(answers.lines().count(), names.len());
    let mut figures = Figures::default();
    for (name, theirs) in names.iter().zip(answers.lines()) {
        let ours = demangle::demangle(name.as_bytes());
        let (by_us, by_peer) = (ours != *name, theirs != name);
        let agreed = by_us && by_peer && agrees(&ours, theirs);
        figures.symbols += 1;
        figures.whole += u32::from(!by_us);
        figures.only_peer += u32::from(by_peer && !by_us);
        figures.only_ours += u32::from(by_us && !by_peer);
        figures.both += u32::from(by_us && by_peer);
        figures.agreed += u32::from(agreed);
        if by_peer && !agreed && std::env::var_os("DEMANGLE_DIFFERENCES").is_some() {
            println!("{name}\t{ours}\t{theirs}");
        }
    }
    println!(
        "{label}: {:.2}% of what the peer demangles; {figures:?}",
        100.0 * figures.agreement()
    );
    figures
}

fn against_llvm(label: &str, names: &BTreeSet<String>) -> Figures {
    measure(
        label,
        names,
        Command::new("llvm-cxxfilt-19").arg("--no-params"),
        cpp_agrees,
    )
}

/// The names must be equal once they are in one style, and have no last qualifiers. That leaves some differences of style to
/// count against us, above all the return type that LLVM gives the function around a local name.
fn cpp_agrees(ours: &str, theirs: &str) -> bool {
    let [ours, theirs] = [ours, theirs].map(|name| {
        [" &&", " &", " const"]
            .iter()
            .fold(name, |name, qualifier| {
                name.strip_suffix(qualifier).unwrap_or(name)
            })
    });
    // LLVM leaves out a thunk's offsets, and gives its target a parameter list.
    if let Some(thunk) = ours.strip_prefix("{virtual override thunk(") {
        let ours = thunk
            .rsplit_once(")}, ")
            .and_then(|(_, target)| target.strip_suffix(")}"));
        return ours
            .zip(theirs.split_once("thunk to "))
            .is_some_and(|(ours, (_, theirs))| {
                equal_but_for_parameters(&one_style(ours), &one_style(theirs))
            });
    }
    if ours.starts_with("transaction clone for ") {
        return equal_but_for_parameters(&one_style(ours), &one_style(theirs));
    }
    let table = [("{vtable(", "vtable for "), ("{vtt(", "VTT for ")]
        .iter()
        .find_map(|(open, words)| {
            Some(format!(
                "{words}{}",
                ours.strip_prefix(open)?.strip_suffix(")}")?
            ))
        });
    one_style(table.as_deref().unwrap_or(ours)) == one_style(theirs)
}

/// Removes spaces, the types of integer literals, and the numbers of lambdas, unnamed types and
/// their parameters. Gives the standard streams, strings and generated names one spelling.
fn one_style(name: &str) -> String {
    let mut name = name.replace(' ', "");
    for (from, to) in [
        (
            "basic_string<char,std::char_traits<char>,std::allocator<char>>",
            "string",
        ),
        ("basic_istream<char,std::char_traits<char>>", "istream"),
        ("basic_ostream<char,std::char_traits<char>>", "ostream"),
        ("basic_iostream<char,std::char_traits<char>>", "iostream"),
        ("basic_", ""),
        ("thread-localinitializationroutine", "TLSinitfunction"),
        ("thread-localwrapperroutine", "TLSwrapperfunction"),
        ("{lambda", "lambda"),
        ("{unnamedtype", "unnamed"),
    ] {
        name = name.replace(from, to);
    }
    for (before, after, to) in [
        ("'lambda", "'", "lambda"),
        ("'unnamed", "'", "unnamed"),
        ("#", "}", ""),
        ("temporary#", "", "temporary"),
        ("auto:", "", "auto"),
        ("$T", "", "$T"),
    ] {
        name = replace_numbered(&name, before, after, |_| to.to_owned());
    }
    for (cast, suffix) in [
        ("(unsignedint)", "u"),
        ("(long)", "l"),
        ("(unsignedlong)", "ul"),
        ("(longlong)", "ll"),
        ("(unsignedlonglong)", "ull"),
    ] {
        name = replace_numbered(&name, cast, "", |number| match number {
            "" => cast.to_owned(),
            _ => format!("{number}{suffix}"),
        });
    }
    name
}

/// Replaces each `before` that a number, or none, and then `after` follow.
fn replace_numbered(text: &str, before: &str, after: &str, to: impl Fn(&str) -> String) -> String {
    let mut pieces = text.split(before);
    let mut out = pieces.next().unwrap().to_owned();
    for piece in pieces {
        let rest =
            piece.trim_start_matches(|letter: char| letter.is_ascii_digit() || letter == '-');
        match rest.strip_prefix(after) {
            Some(tail) => out.extend([&to(&piece[..piece.len() - rest.len()]), tail]),
            None => out.extend([before, piece]),
        }
    }
    out
}

/// The names must be equal but for the parameter list, and for what `c++filt` spells its own way:
/// spaces, `noreturn`, the words `function` and `delegate`, and a method's modifiers.
fn d_agrees(ours: &str, theirs: &str) -> bool {
    let one_style = |name: &str| {
        let mut name = name.replace("noreturn", "typeof(*null)");
        for modifier in ["shared", "inout", "const", "immutable"] {
            name = name.replace(&format!(") {modifier}"), ")");
        }
        name.replace(" function", "")
            .replace(" delegate", "")
            .replace(' ', "")
    };
    let (ours, theirs) = (one_style(ours), one_style(theirs));
    ours == theirs || equal_but_for_parameters(&ours, &theirs)
}

/// Whether `long` is `short`, one parenthesized list, and at most some qualifiers.
fn equal_but_for_parameters(short: &str, long: &str) -> bool {
    let Some(list) = long
        .strip_prefix(short)
        .filter(|rest| rest.starts_with('('))
    else {
        return false;
    };
    let mut depth = 0;
    let end = list.find(|letter| {
        depth += i32::from(letter == '(') - i32::from(letter == ')');
        depth == 0
    });
    end.is_some_and(|end| {
        list[end + 1..]
            .chars()
            .all(|letter| letter.is_ascii_lowercase() || " &".contains(letter))
    })
}

/// The names in both symbol tables of each file, without their versions.
fn symbols(files: &[impl AsRef<OsStr>], prefix: &str) -> BTreeSet<String> {
    let listing = run(Command::new("nm").arg("-j").args(files))
        + &run(Command::new("nm").arg("-jD").args(files));
    listing
        .lines()
        .filter(|name| name.starts_with(prefix))
        .map(|name| name.split('@').next().unwrap().to_owned())
        .collect()
}

fn sample(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/samples")
        .join(name)
}

fn run(command: &mut Command) -> String {
    let output = command
        .output()
        .unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(
        output.status.success(),
        "{command:?}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8_lossy(&output.stdout).into_owned()
}
