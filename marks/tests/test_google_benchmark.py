"""vmprof_benchmark.h keeps one trial of each benchmark that ran."""

from pathlib import Path

from running import MARKS, PROGRAMS, run, run_in_guest


def build(folder: Path, *options: str) -> Path:
    source, program = PROGRAMS / "awkward_benchmarks.cc", folder / "benchmarks"
    run("g++", "-I", MARKS / "c", source, *options, "-lbenchmark", "-pthread", "-o", program)
    return program


def trial(iterations: int) -> list[str]:
    return ["trial begin", f"trial end {iterations}"]


def test_only_benchmarks_that_ran_are_kept(tmp_path: Path) -> None:
    program = build(tmp_path)
    output, marks = run_in_guest(program)
    assert marks == [
        *trial(15),
        "trial keep Threads/iterations:5/threads:3",
        *trial(6) * 2,
        "trial keep Repeats/iterations:6/repeats:2",
        *trial(7) * 2,
        "trial keep Aggregates/iterations:7/repeats:2",
        *trial(1),
        *trial(12),
        "trial keep Batches/iterations:10",
    ]
    for text in (output, run(program)):
        assert "Batches/iterations:10" in text and "vmprof:" not in text


def test_a_main_from_the_library_is_explained(tmp_path: Path) -> None:
    program = build(tmp_path, "-DWITHOUT_MAIN", "-lbenchmark_main")
    assert "use BENCHMARK_MAIN()" in run_in_guest(program, "--benchmark_filter=Batches").output
