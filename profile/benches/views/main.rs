//! How long reading takes: reports and the web page on large recordings, and symbols for a large
//! Rust binary. Each figure but the page's is the best of three runs.

mod page;

use std::fs::{self, File};
use std::io::{BufReader, sink};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use profile::{
    Grouping, Host, Language, MarkKind, ModuleSource, NewFrame, Recording, Report, ScriptLine,
    Style, Symbolizer, View,
};
use profile_harness::builder::{Builder, header};

fn best_of_three(mut work: impl FnMut()) -> Duration {
    let mut time = || {
        let start = Instant::now();
        work();
        start.elapsed()
    };
    time().min(time()).min(time())
}

/// Stacks of 24 to 47 frames over 8,000 functions, on 500 threads, in two nested regions. Each function calls up to four
/// others, mostly its first, so new stacks keep appearing as they do in an interpreter. A third of
/// them end in one of four hot functions. With `has_scripts` all begin in a script, so that a page
/// holds them three times, once for each choice of frames.
fn synthesize(samples: u64, has_scripts: bool) -> Vec<u8> {
    const FUNCTIONS: u64 = 8000;
    let mut builder = Builder::new(&header(Host::Kvm));
    let table = (0..FUNCTIONS).map(|index| {
        (
            index << 8,
            1 << 8,
            format!("crate::module::function_{index}"),
        )
    });
    let module = builder.recorder.add_module(
        b"/bin/app",
        ModuleSource::Symbols(Arc::new(table.collect())),
    );
    for function in 0..FUNCTIONS {
        // nop
        builder
            .recorder
            .add_code(module, function << 8, &[0x90; 32]);
    }
    let mut state = 1u64;
    let mut random = |below: u64| {
        state = state
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1);
        (state >> 33) % below
    };
    let script = has_scripts.then(|| {
        let line = ScriptLine {
            language: Language::Python,
            function: "main",
            file: "app.py",
            line: Some(1),
        };
        builder.recorder.script_frame(&line, false)
    });
    let mut frames = Vec::new();
    let begin = |name: &str| MarkKind::Begin { name: name.into() };
    builder.mark(begin("total"));
    for sample in 0..samples {
        let (name, count) = ("round".to_owned(), None);
        match sample % 1000 {
            0 => _ = builder.mark(begin(&name)),
            600 => _ = builder.mark(MarkKind::End { name, count }),
            _ => {}
        }
        frames.clear();
        frames.extend(script);
        let mut function = 0;
        for remaining in (0..24 + random(24)).rev() {
            let varies = remaining == 0 || random(if remaining < 4 { 3 } else { 120 }) == 0;
            let site = if varies { random(4) } else { 0 };
            if remaining == 0 && random(3) == 0 {
                function = random(4);
            }
            let offset = (function << 8) + site * 8 + 5;
            frames.push(NewFrame {
                module,
                address: offset,
                offset,
                kernel: function % 4 == 3,
                is_return_address: remaining > 0,
            });
            function = (function * 21 + site * 977 + 1) % FUNCTIONS;
        }
        frames.reverse();
        builder
            .thread(
                10,
                10 + u32::try_from(random(500)).unwrap(),
                b"app",
                b"worker",
            )
            .add_frames(1, &frames);
    }
    let (name, count) = ("total".to_owned(), None);
    builder.mark(MarkKind::End { name, count });
    builder.finish()
}

/// Runs in a process of its own, so that the peak memory is the report's alone.
fn report(path: &Path) {
    let time = best_of_three(|| {
        let recording = Recording::read(BufReader::new(File::open(path).unwrap())).unwrap();
        let report = Report::new(&recording, View::Flat(Grouping::Symbol), 0.0).unwrap();
        report.write_text(&mut sink(), Style::default()).unwrap();
    });
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let peak = status
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:"))
        .unwrap();
    println!("{time:.2?}, peak memory {}", peak.trim());
}

/// vmprof's own binary, built once with full debug information.
fn large_binary() -> PathBuf {
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).join("with-debug-info");
    let mut cargo = Command::new(env!("CARGO"));
    cargo
        .args([
            "build",
            "--quiet",
            "--locked",
            "--package",
            "vmprof",
            "--target-dir",
        ])
        .arg(&target);
    assert!(
        cargo
            .env("CARGO_PROFILE_DEV_DEBUG", "2")
            .env("CARGO_PROFILE_DEV_OPT_LEVEL", "0")
            .status()
            .unwrap()
            .success()
    );
    target.join("debug/vmprof")
}

fn symbols(binary: &Path) {
    use object::{Object, ObjectSection};
    const LOOKUPS: u64 = 20_000;
    let bytes = fs::read(binary).unwrap();
    let (start, size) = object::File::parse(&*bytes)
        .unwrap()
        .section_by_name(".text")
        .unwrap()
        .file_range()
        .unwrap();
    let mut with_lines = 0;
    let time = best_of_three(|| {
        let mut symbolizer = Symbolizer::default();
        let module = symbolizer.add_module(
            b"/bin/large",
            ModuleSource::Elf(File::open(binary).unwrap().into()),
        );
        with_lines = (0..LOOKUPS)
            .filter(|n| {
                symbolizer
                    .resolve(module, start + size * n / LOOKUPS)
                    .line
                    .is_some()
            })
            .count();
    });
    println!(
        "symbols, {} MB binary: {LOOKUPS} addresses ({with_lines} with lines) in {time:.2?}",
        bytes.len() >> 20
    );
}

/// Arguments choose among `report`, `page` and `symbols`.
fn main() {
    let arguments: Vec<_> = std::env::args()
        .skip(1)
        .filter(|argument| argument != "--bench")
        .collect();
    if let [mode, path] = &arguments[..]
        && mode == "--report-on"
    {
        return report(Path::new(path));
    }
    let wanted =
        |name: &str| arguments.is_empty() || arguments.iter().any(|argument| argument == name);
    if wanted("report") {
        for samples in [1_000_000, 10_000_000] {
            let file = tempfile::NamedTempFile::new().unwrap();
            fs::write(&file, synthesize(samples, false)).unwrap();
            let child = Command::new(std::env::current_exe().unwrap())
                .arg("--report-on")
                .arg(file.path())
                .output()
                .unwrap();
            assert!(child.status.success());
            print!(
                "report, {samples} samples: {}",
                String::from_utf8_lossy(&child.stdout)
            );
        }
    }
    if wanted("page") {
        for has_scripts in [false, true] {
            page::measure(&synthesize(1_000_000, has_scripts));
        }
    }
    if wanted("symbols") {
        symbols(&large_binary());
    }
}
