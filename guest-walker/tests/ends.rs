//! A stack is complete only if it has every caller.

use std::process::Command;

use guest_walker::{End, Process, UserUnwinder, VirtAddr};
use nix::sys::signal::Signal;
use walker_harness::symbols::Symbols;
use walker_harness::traced::Traced;

const ENDS: &str = r#"gcc -O2 -fno-omit-frame-pointer -rdynamic "$WORKLOADS/ends.c" "$WORKLOADS/ends.S" -o program"#;

/// A program that has stopped at its breakpoint.
struct Stopped {
    traced: Traced,
    symbols: Symbols,
}

impl Stopped {
    fn new(build: &str, arguments: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        walker_harness::shell(folder.path(), build);
        let program = folder.path().join("program");
        let mut traced = Traced::start(Command::new(&program).args(arguments));
        assert_eq!(traced.run_until_signal(), Some(Signal::SIGTRAP));
        traced.process.read_mappings();
        let symbols = Symbols::of(&program);
        Self { traced, symbols }
    }

    fn is_in_file(&mut self) -> bool {
        let at = VirtAddr(self.traced.registers().rip);
        self.traced.process.mapping(at).unwrap().table.is_some()
    }

    /// The names of the program's own frames, and the end. A warm walk must agree with a cold one.
    fn walk(&mut self) -> (String, End) {
        let (mut unwinder, registers) = (UserUnwinder::default(), self.traced.registers());
        let [cold, warm] = [(); 2].map(|()| {
            let mut frames = Vec::new();
            let end = unwinder.unwind(&mut self.traced.process, &registers, 64, &mut frames);
            let names = frames.iter().map(|frame| self.symbols.name(frame));
            let names: Vec<_> = names.filter(|&name| name != "?").collect();
            (names.join(" "), end)
        });
        assert_eq!(cold, warm);
        warm
    }
}

#[track_caller]
fn check(arguments: [&str; 2], names: &str, end: End) {
    let found = Stopped::new(ENDS, &arguments).walk();
    assert_eq!(found, (names.to_owned(), end), "{arguments:?}");
}

#[test]
fn a_hidden_caller_keeps_the_frames_but_is_not_complete() {
    let end = End::NoUnwindInfo;
    check(["frameless", "file"], "stop frameless main _start", end);
    check(["frameless", "generated"], "stop main _start", end);
    check(
        ["framed_then_frameless", "generated"],
        "stop caller main _start",
        end,
    );
}

#[test]
fn generated_code_with_no_frame_is_left_by_its_way_out() {
    let [plain, framed] = ["framed_then_plain", "framed_like_v8"].map(|function| {
        let mut stopped = Stopped::new(ENDS, &[function, "generated"]);
        let (registers, mut frames) = (stopped.traced.registers(), Vec::new());
        let process = &mut stopped.traced.process;
        let end = UserUnwinder::default().unwind(process, &registers, 64, &mut frames);
        assert_eq!(end, End::Complete, "{function}");
        frames.len()
    });
    assert_eq!(plain, framed + 1);
}

#[test]
fn a_stale_return_address_casts_no_doubt_on_a_frame_pointer() {
    for function in [
        "framed_like_wasmtime",
        "framed_like_dotnet",
        "framed_like_v8",
    ] {
        check(
            [function, "generated"],
            "stop caller main _start",
            End::Complete,
        );
    }
}

#[test]
fn no_instruction_of_a_dotnet_prologue_skips_the_caller() {
    let mut stopped = Stopped::new(ENDS, &["framed_like_dotnet", "generated", "early"]);
    while stopped.is_in_file() {
        assert_eq!(stopped.traced.step(None), Some(Signal::SIGTRAP));
    }
    while !stopped.is_in_file() {
        assert_eq!(
            stopped.walk(),
            ("caller main _start".to_owned(), End::Complete)
        );
        assert_eq!(stopped.traced.step(None), Some(Signal::SIGTRAP));
    }
}

#[test]
fn an_undefined_return_address_in_a_function_that_returns_is_no_end() {
    let function = "undefined_return_address";
    check(
        [function, "file"],
        &format!("stop {function}"),
        End::NoUnwindInfo,
    );
}

#[test]
fn a_null_return_address_ends_only_an_interpreters_stack() {
    check(
        ["with_null_return_address", "file"],
        "stop",
        End::BadReturnAddress,
    );
}

#[test]
fn only_clone_starts_a_thread() {
    const TEST_RAX: [u8; 3] = [0x48, 0x85, 0xc0];
    let mut stopped = Stopped::new(ENDS, &["after_system_call", "generated", "early"]);
    let mut next = [0; 3];
    while next != TEST_RAX {
        assert_eq!(stopped.traced.step(None), Some(Signal::SIGTRAP));
        let at = VirtAddr(stopped.traced.registers().rip);
        stopped.traced.process.read_code(at, &mut next).unwrap();
    }
    assert_eq!(stopped.walk(), (String::new(), End::NoUnwindInfo));
}

#[test]
fn the_entry_point_of_a_library_has_a_caller() {
    let trap = Signal::SIGTRAP as i32;
    let interpreter = r#"const char path[] __attribute__((section(".interp"))) = "/lib/ld.so";"#;
    for (source, flags) in [
        (interpreter, "-Wl,-soname,libentry.so"),
        ("", "-fno-asynchronous-unwind-tables"),
        ("", "-nostdlib"),
    ] {
        let build = format!(
            r#"echo '{source} int raise(int); void _exit(int); void entry(void) {{ raise({trap}); _exit(0); }}' > entry.c
               echo 'void entry(void); int main(void) {{ entry(); return 0; }}' > main.c
               gcc -O2 -shared -fPIC -Wl,-e,entry {flags} entry.c -o libentry.so
               gcc -O2 main.c -L. -lentry -Wl,-rpath,"$PWD" -o program"#
        );
        let found = Stopped::new(&build, &[]).walk();
        assert_eq!(found, ("main _start".to_owned(), End::Complete), "{flags}");
    }
}

#[test]
fn debug_frame_is_read_however_it_is_compressed() {
    // Only its table describes this function.
    let function = ".cfi_sections .debug_frame; .globl main; .type main, @function; main: .cfi_startproc
        mov %rsp, %rdx; .cfi_def_cfa_register rdx; mov $1, %ebp; .rept 200; .cfi_undefined rax; .endr
        and $-64, %rsp; int3; jmp *%rax; .cfi_endproc; .size main, . - main";
    for (format, sign) in [
        ("zlib", "ZLIB,"),
        ("zstd", "ZSTD,"),
        ("zlib-gnu", "zdebug_frame"),
    ] {
        let build = format!(
            "echo '{function}' > main.s
             gcc -z noexecstack main.s -o program
             objcopy --compress-debug-sections={format} program
             readelf -tW program | grep -q {sign}"
        );
        let found = Stopped::new(&build, &[]).walk();
        assert_eq!(found, ("main _start".to_owned(), End::Complete), "{format}");
    }
}
