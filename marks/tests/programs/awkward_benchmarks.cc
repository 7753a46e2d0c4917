// Google Benchmark's less usual ways to run, fail and report.

#include <vmprof_benchmark.h>

static void Plain(benchmark::State& state) {
    for (auto _ : state) benchmark::ClobberMemory();
}
BENCHMARK(Plain)->Name("Threads")->Iterations(5)->Threads(3);
BENCHMARK(Plain)->Name("Repeats")->Iterations(6)->Repetitions(2);
BENCHMARK(Plain)->Name("Aggregates")->Iterations(7)->Repetitions(2)->ReportAggregatesOnly();

static void FailsEarly(benchmark::State& state) { state.SkipWithError("early"); }
BENCHMARK(FailsEarly);

static void FailsPaused(benchmark::State& state) {
    for (auto _ : state) {
        state.PauseTiming();
        state.SkipWithError("paused");
        break;
    }
}
BENCHMARK(FailsPaused);

static void Batches(benchmark::State& state) {
    while (state.KeepRunningBatch(4)) benchmark::ClobberMemory();
}
BENCHMARK(Batches)->Iterations(10);

#ifndef WITHOUT_MAIN
BENCHMARK_MAIN();
#endif
