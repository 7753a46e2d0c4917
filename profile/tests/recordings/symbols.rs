//! Names for addresses in real programs, checked against binutils, and in generated code.

use std::fs::File;
use std::path::Path;
use std::sync::LazyLock;

use profile::{
    Annotation, DebugRoots, Format, Host, ModuleSource, NewFrame, Resolved, Style, Symbolizer,
    TaskChange, TaskEvent,
};
use proptest::prelude::*;
use proptest::sample::Index;
use tempfile::TempDir;

use crate::builder::{Builder, header, read};
use crate::{every_view, export, json_lines, seeded, sh, written};

const SOURCE: &str = include_str!("program.c");

fn compiled(flags: &str) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("program.c"), SOURCE).unwrap();
    sh(
        folder.path(),
        &format!("gcc -O2 -g {flags} -o program program.c"),
    );
    folder
}

/// The file offset of a function, according to objdump.
fn offset_of(program: &Path, function: &str) -> u64 {
    let listing = sh(
        Path::new("/"),
        &format!(
            "objdump -F '--disassemble={function}' '{}'",
            program.display()
        ),
    );
    let heading = listing
        .lines()
        .find(|line| line.contains(&format!("<{function}")) && line.ends_with("):"))
        .unwrap();
    u64::from_str_radix(
        heading.rsplit_once("0x").unwrap().1.trim_end_matches("):"),
        16,
    )
    .unwrap()
}

fn elf(path: &Path) -> ModuleSource {
    ModuleSource::Elf(File::open(path).unwrap().into())
}

fn resolve(program: &Path, root: &Path, offset: u64) -> Resolved {
    let mut symbolizer = Symbolizer::new(DebugRoots::new(vec![root.to_owned()]));
    let module = symbolizer.add_module(b"/bin/program", elf(program));
    symbolizer.resolve(module, offset)
}

/// An offset inside `leaf`'s call of `puts`, whatever comes before it.
fn call_in_leaf(program: &Path) -> u64 {
    let start = offset_of(program, "leaf");
    let code = &std::fs::read(program).unwrap()[usize::try_from(start).unwrap()..];
    start + code.iter().position(|&byte| byte == 0xe8).unwrap() as u64
}

#[track_caller]
fn assert_is_greet_in_leaf(resolved: &Resolved) {
    assert_eq!(resolved.name.as_deref(), Some("leaf"));
    let (line, [greet]) = (resolved.line.as_ref().unwrap(), &resolved.inlined[..]) else {
        panic!("{resolved:?}")
    };
    assert!(line.file.ends_with("/program.c"));
    assert_eq!(
        (
            line.line,
            greet.name.as_str(),
            greet.line.as_ref().unwrap().line
        ),
        (9, "greet", 5)
    );
}

#[test]
fn lines_and_inlined_calls_are_found_in_each_kind_of_program() {
    for flags in ["", "-no-pie", "-static", "-gz -gdwarf-4"] {
        let folder = compiled(flags);
        let program = folder.path().join("program");
        assert_is_greet_in_leaf(&resolve(&program, folder.path(), call_in_leaf(&program)));
    }
}

#[test]
fn a_stripped_program_is_named_only_by_its_own_debug_file() {
    for (flags, destination) in [
        (
            "-Wl,--build-id=0xabcdef0123",
            "usr/lib/debug/.build-id/ab/cdef0123.debug",
        ),
        ("-Wl,--build-id=0xabcdef0123", "bin/.debug/program.debug"),
        ("-Wl,--build-id=none", "program.debug"),
    ] {
        let folder = compiled(flags);
        let (program, root) = (folder.path().join("program"), folder.path().join("root"));
        let (start, call) = (offset_of(&program, "leaf"), call_in_leaf(&program));
        sh(
            folder.path(),
            "objcopy --only-keep-debug program program.debug; objcopy -S --add-gnu-debuglink=program.debug program",
        );

        // Under its own name it would be found, beside the program.
        sh(folder.path(), "mv program.debug kept");

        let another = std::fs::read(compiled("-Dleaf=other").path().join("program"));
        std::fs::create_dir_all(root.join(destination).parent().unwrap()).unwrap();
        std::fs::write(root.join(destination), another.unwrap()).unwrap();
        let unnamed = resolve(&program, &root, call);
        assert_eq!((unnamed.name, unnamed.extent.start), (None, start));

        std::fs::copy(folder.path().join("kept"), root.join(destination)).unwrap();
        assert_is_greet_in_leaf(&resolve(&program, &root, call));
    }
}

#[test]
fn debians_libc_has_plain_names_and_lines() {
    let libc = Path::new("/usr/lib/x86_64-linux-gnu/libc.so.6");
    // In libc an address is also a file offset. Only the debug file knows the static functions.
    let find = |name: &str| {
        let script = format!(
            "id=$(readelf -n {} | sed -n 's,.*Build ID: \\(..\\),\\1/,p')
            nm /usr/lib/debug/.build-id/$id.debug | awk '$3 == \"{name}\" {{ print $1 }}'",
            libc.display()
        );
        let address = u64::from_str_radix(sh(Path::new("/"), &script).trim(), 16).unwrap();
        resolve(libc, Path::new("/"), address)
    };
    let malloc = find("_int_malloc");
    assert_eq!(malloc.name.as_deref(), Some("_int_malloc"));
    assert!(malloc.line.unwrap().file.ends_with("malloc.c"));
    assert_eq!(find("__libc_malloc").name.as_deref(), Some("malloc"));
}

#[test]
fn a_stripped_go_program_keeps_its_names() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(
        folder.path().join("main.go"),
        "package main\nfunc main() { println(1) }\n",
    )
    .unwrap();
    sh(
        folder.path(),
        "GOCACHE=$PWD/cache go build -o program main.go; strip -o stripped program",
    );
    let offset = offset_of(&folder.path().join("program"), "main.main");
    let resolved = resolve(&folder.path().join("stripped"), folder.path(), offset + 1);
    assert_eq!(
        (resolved.name.as_deref(), resolved.extent.start),
        (Some("main.main"), offset)
    );
}

#[test]
fn a_recording_is_annotated_after_its_program_is_gone() {
    let folders = [compiled(""), compiled("-fcf-protection -Wl,-z,ibtplt")];
    let mut builder = Builder::new(&header(Host::Kvm));
    for (folder, path) in folders.into_iter().zip(["/bin/one", "/bin/two"]) {
        let program = folder.path().join("program");
        let module = builder.recorder.add_module(path.as_bytes(), elf(&program));
        let offset = call_in_leaf(&program);
        builder.add_frames(
            4,
            &[NewFrame {
                module,
                address: offset,
                offset,
                kernel: false,
                is_return_address: false,
            }],
        );
    }
    let mut recording = read(&builder.finish());
    let frames = &json_lines(&recording, Format::Jsonl)[0]["frames"];
    assert_eq!(
        [&frames[0]["symbol"], &frames[1]["symbol"]],
        ["greet", "leaf"]
    );
    assert_eq!(
        [&frames[0]["inlined"], &frames[1]["inlined"]],
        [true, false]
    );

    let ambiguous = Annotation::new(&recording, "greet")
        .err()
        .unwrap()
        .to_string();
    let candidates: Vec<_> = ambiguous
        .split(' ')
        .filter(|word| word.contains("+0x"))
        .collect();
    assert_eq!(candidates.len(), 2, "{ambiguous}");
    for candidate in candidates {
        let annotation = Annotation::new(&recording, candidate).unwrap();
        let text = written(|out| {
            annotation.write_text(out, Style::default(), false, |_| Some(SOURCE.into()))
        });
        assert!(text.contains("program.c:5  puts(\"hello\");"), "{text}");
        assert!(
            text.lines()
                .any(|line| line.starts_with("100.00%") && line.ends_with("call    puts@plt")),
            "{text}"
        );
    }
    recording.drop_inlined_calls();
    assert_eq!(export(&recording, Format::Folded), "app;leaf 8\n");
}

#[test]
fn generated_code_takes_the_name_that_it_had_when_it_ran() {
    let mut builder = Builder::new(&header(Host::Kvm));
    let module = builder.recorder.add_module(b"[jit]", ModuleSource::Jit);
    let frame = [NewFrame {
        module,
        address: 0x1010,
        offset: 0,
        kernel: false,
        is_return_address: false,
    }];
    builder
        .add_frames(1, &frame)
        .recorder
        .jit_symbol(10, 0x1000, 0x100, b"late");
    builder
        .add_frames(2, &frame)
        .recorder
        .jit_symbol(10, 0x1008, 0x10, b"replacement");
    builder
        .add_frames(4, &frame)
        .thread(20, 20, b"other", b"other")
        .add_frames(8, &frame);
    let change = TaskChange::Exec {
        name: b"app".into(),
        argv: Vec::new(),
    };
    builder.thread(10, 10, b"app", b"app");
    builder.recorder.task_event(TaskEvent {
        time_ns: builder.next.time_ns,
        task: builder.next.thread.task,
        change,
    });
    builder.add_frames(16, &frame);
    let folded = export(&read(&builder.finish()), Format::Folded);
    assert_eq!(
        folded,
        "app;[jit]+0x1010 16\napp;late 3\napp;replacement 4\nother;[jit]+0x1010 8\n"
    );
}

#[test]
fn code_at_the_last_address_breaks_nothing() {
    let mut program =
        std::fs::read(compiled("-Wl,-z,noseparate-code").path().join("program")).unwrap();
    let headers = program[64..].chunks_exact_mut(56);
    let load = headers
        .into_iter()
        .find(|it| it[..4] == [1, 0, 0, 0])
        .unwrap();
    load[16..24].fill(0xff);
    every_view::of_elf(&program);
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn an_altered_program_breaks_nothing(edits in prop::collection::vec((any::<Index>(), any::<u8>()), 1..40)) {
        static PROGRAM: LazyLock<Vec<u8>> = LazyLock::new(|| std::fs::read(compiled("-Wl,-z,noseparate-code").path().join("program")).unwrap());
        let mut program = PROGRAM.clone();
        for (at, byte) in edits {
            *at.get_mut(&mut program) = byte;
        }
        every_view::of_elf(&program);
    }
}
