//! Runtimes that are recognised, and cannot be read.

use runtimes::Runtime;
use runtimes_harness::installed;
use walker_harness::shell;

fn note_of(path: impl AsRef<std::path::Path>) -> Option<String> {
    let runtime = Runtime::recognise(&std::fs::read(path).unwrap())?;
    assert_eq!(runtime.language(), None);
    runtime.note()
}

#[test]
fn a_later_python_gets_a_note_and_a_library_that_only_calls_one_does_not() {
    let folder = tempfile::tempdir().unwrap();
    let note = |source: &str| {
        shell(
            folder.path(),
            &format!("echo '{source}' | cc -shared -fPIC -xc - -o it.so"),
        );
        note_of(folder.path().join("it.so"))
    };
    let later = "void _PyEval_EvalFrameDefault(void) {} char _PyRuntime[999] = \"xdebugpy\\360\\1\\77\\3\";";
    assert_eq!(
        note(later).unwrap(),
        "vmprof does not read this CPython 3.63.1, so its stacks have native frames only: it reads CPython 3.8 to 3.14"
    );
    assert_eq!(
        note("void _PyEval_EvalFrameDefault(void); void f(void) { _PyEval_EvalFrameDefault(); }"),
        None
    );
}

#[test]
#[ignore = "it installs each of them: `make test-full` runs this"]
fn other_runtimes_get_advice() {
    let older = installed::conda_forge("python=3.7").join("python3");
    let dotnet = installed::conda_forge("dotnet-runtime=8")
        .join("../lib/dotnet/shared/Microsoft.NETCore.App");
    let dotnet = std::fs::read_dir(dotnet)
        .unwrap()
        .next()
        .unwrap()
        .unwrap()
        .path();
    for (file, advice) in [
        (older, "it reads CPython 3.8"),
        (dotnet.join("libcoreclr.so"), "DOTNET_PerfMapEnabled"),
        (installed::system().join("luajit"), "luajit -jp"),
        (installed::system().join("php"), "opcache.jit_debug"),
    ] {
        assert!(
            note_of(&file).is_some_and(|note| note.contains(advice)),
            "{file:?}"
        );
    }
}
