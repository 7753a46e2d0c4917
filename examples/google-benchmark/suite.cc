// Ten ordinary benchmarks. The first include is all that vmprof needs.

#include <vmprof_benchmark.h>

#include <fcntl.h>
#include <unistd.h>

#include "text.h"

namespace {

const std::string kSample = text::Sample(2000);

void BM_Split(benchmark::State& state) {
    for (auto _ : state) benchmark::DoNotOptimize(text::Split(kSample));
}
BENCHMARK(BM_Split);

void BM_CountWords(benchmark::State& state) {
    const std::string sample = text::Sample(state.range(0));
    const text::Words words = text::Split(sample);
    for (auto _ : state) {
        // What malloc spends on many small blocks depends on what earlier benchmarks left behind.
        std::pmr::monotonic_buffer_resource arena;
        benchmark::DoNotOptimize(text::CountWords(words, &arena));
    }
}
BENCHMARK(BM_CountWords)->Arg(100)->Arg(2000);

void BM_SortWords(benchmark::State& state) {
    text::Words words;
    for (auto _ : state) {
        state.PauseTiming();
        words = text::Split(kSample);
        state.ResumeTiming();
        text::SortWords(words);
    }
}
BENCHMARK(BM_SortWords);

void BM_EscapeHtml(benchmark::State& state) {
    for (auto _ : state) benchmark::DoNotOptimize(text::EscapeHtml(kSample));
}
BENCHMARK(BM_EscapeHtml);

void BM_EditDistance(benchmark::State& state) {
    const size_t length = state.range(0);
    const std::string from = kSample.substr(0, length), to = kSample.substr(length, length);
    for (auto _ : state) benchmark::DoNotOptimize(text::EditDistance(from, to));
}
BENCHMARK(BM_EditDistance)->Arg(16)->Arg(256);

void BM_Checksum(benchmark::State& state) {
    for (auto _ : state) benchmark::DoNotOptimize(text::Checksum(kSample));
}
BENCHMARK(BM_Checksum);

void BM_Pack(benchmark::State& state) {
    for (auto _ : state) benchmark::DoNotOptimize(text::Pack(kSample));
}
BENCHMARK(BM_Pack);

void BM_WriteLines(benchmark::State& state) {
    const int null = open("/dev/null", O_WRONLY);
    for (auto _ : state) {
        if (!text::WriteLines(null, kSample)) {
            state.SkipWithError("cannot write to /dev/null");
            break;
        }
    }
    close(null);
}
BENCHMARK(BM_WriteLines);

}  // namespace

BENCHMARK_MAIN();
