// Makes each of Google Benchmark's benchmarks a region, when it runs under vmprof.
//
// Include this in place of <benchmark/benchmark.h>, or pass `-include vmprof_benchmark.h`. That goes
// for the file with main() too, so use BENCHMARK_MAIN() rather than the library benchmark_main.
//
// The library runs a benchmark's loop with more and more iterations, and names it only afterwards.
// So each run is a trial, and the last before a report is kept. It has no hooks around the loop,
// but the loop is inline code that calls four members of State. Macros send those calls here.

#ifndef VMPROF_BENCHMARK_H
#define VMPROF_BENCHMARK_H

#include "vmprof.h"

#if defined(VMPROF_NO_GUEST_)
#include <benchmark/benchmark.h>
#elif defined(BENCHMARK_BENCHMARK_H_)
#error "vmprof_benchmark.h must come before <benchmark/benchmark.h>"
#else

#define StartKeepRunning VmprofStartKeepRunning
#define FinishKeepRunning VmprofFinishKeepRunning
#define PauseTiming VmprofPauseTiming
#define ResumeTiming VmprofResumeTiming
#include <benchmark/benchmark.h>

#include <cstdio>
#include <mutex>
#include <string>
#include <vector>

namespace vmprof_detail {

// The library's own members, which the macros hide. A member takes `this` as its first argument.
void RealStart(benchmark::State*) __asm__("_ZN9benchmark5State16StartKeepRunningEv");
void RealFinish(benchmark::State*) __asm__("_ZN9benchmark5State17FinishKeepRunningEv");
void RealPause(benchmark::State*) __asm__("_ZN9benchmark5State11PauseTimingEv");
void RealResume(benchmark::State*) __asm__("_ZN9benchmark5State12ResumeTimingEv");

// One trial spans the loops of all of a benchmark's threads. They meet at a barrier on either side:
// the last to reach the first begins the trial, and the first to leave the second ends it.
class Trials {
public:
    static Trials& Shared() {
        static Trials trials;
        return trials;
    }

    ~Trials() {
        if (unreported_)
            std::fputs("vmprof: no benchmark became a region, as main() was compiled without "
                       "vmprof_benchmark.h. In place of benchmark_main, use BENCHMARK_MAIN().\n",
                       stderr);
    }

    void Arrive(int threads) {
        const std::lock_guard<std::mutex> lock(mutex_);
        if (++arrived_ < threads) return;
        arrived_ = 0;
        End(1);
        vmprof_send_(VMPROF_GUEST, " trial begin", "");
        open_ = unreported_ = true;
    }

    void Leave(benchmark::IterationCount iterations) {
        const std::lock_guard<std::mutex> lock(mutex_);
        End(iterations);
    }

    // An empty name keeps nothing.
    void Report(const std::string& name) {
        const std::lock_guard<std::mutex> lock(mutex_);
        if (unreported_ && !open_ && !name.empty())
            vmprof_send_(VMPROF_GUEST, " trial keep ", name.c_str());
        End(1);
        arrived_ = 0;
        unreported_ = false;
    }

private:
    // A benchmark that breaks out of its loop leaves its trial open, so all callers try this.
    void End(benchmark::IterationCount iterations) {
        if (open_) vmprof_send_(VMPROF_GUEST, " trial end ", std::to_string(iterations).c_str());
        open_ = false;
    }

    std::mutex mutex_;
    int arrived_ = 0;
    bool open_ = false;
    bool unreported_ = false;
};

// Whether PauseTiming holds this thread. A benchmark that fails may never resume.
inline bool& Paused() {
    static thread_local bool paused = false;
    return paused;
}

inline void EndAbandonedPause() {
    if (Paused()) vmprof_skip_end();
    Paused() = false;
}

__attribute__((noinline)) inline void Start(benchmark::State* state) {
    EndAbandonedPause();
    if (vmprof_in_guest()) Trials::Shared().Arrive(state->threads());
    RealStart(state);
}

__attribute__((noinline)) inline void Finish(benchmark::State* state) {
    EndAbandonedPause();
    RealFinish(state);
    if (vmprof_in_guest()) Trials::Shared().Leave(state->iterations() * state->threads());
}

// The library has no macro for its version, so overloads find what 1.8 changed.
template <class Run>
auto Failed(const Run& run) -> decltype(run.error_occurred) {
    return run.error_occurred;
}

template <class Run>
auto Failed(const Run& run) -> decltype(run.skipped != 0) {
    return run.skipped != 0;
}

template <class Reporter, class... Config>
auto ForwardConfig(Reporter* to, Config... config) -> decltype(to->ReportRunsConfig(config...)) {
    to->ReportRunsConfig(config...);
}

inline void ForwardConfig(void*, double, bool, benchmark::IterationCount) {}

// Names trials on their way to the display. Nothing is marked `override`, since ReportRunsConfig
// cannot be before 1.8, and Clang wants all or none.
class KeepingReporter final : public benchmark::BenchmarkReporter {
public:
    explicit KeepingReporter(BenchmarkReporter* display) : display_(display) {
        SetOutputStream(&display->GetOutputStream());
        SetErrorStream(&display->GetErrorStream());
    }

    bool ReportContext(const Context& context) { return display_->ReportContext(context); }

    void ReportRunsConfig(double min_time, bool fixed, benchmark::IterationCount iterations) {
        ForwardConfig(display_, min_time, fixed, iterations);
    }

    // Only a benchmark's first report keeps a trial. That may be of aggregates, if it shows no
    // others, but `run_name` lacks their suffix.
    void ReportRuns(const std::vector<Run>& runs) {
        EndAbandonedPause();
        const bool ran = !runs.empty() && !Failed(runs.back());
        vmprof_skip_begin();
        Trials::Shared().Report(ran ? runs.front().run_name.str() : "");
        vmprof_skip_end();
        display_->ReportRuns(runs);
    }

    void Finalize() { display_->Finalize(); }

private:
    BenchmarkReporter* display_;
};

}  // namespace vmprof_detail

namespace benchmark {

inline BENCHMARK_ALWAYS_INLINE void State::StartKeepRunning() {
    vmprof_skip_begin();
    vmprof_detail::Start(this);
    vmprof_skip_end();
}

inline BENCHMARK_ALWAYS_INLINE void State::FinishKeepRunning() {
    vmprof_skip_begin();
    vmprof_detail::Finish(this);
    vmprof_skip_end();
}

inline BENCHMARK_ALWAYS_INLINE void State::PauseTiming() {
    vmprof_skip_begin();
    vmprof_detail::RealPause(this);
    vmprof_detail::Paused() = true;
}

inline BENCHMARK_ALWAYS_INLINE void State::ResumeTiming() {
    vmprof_detail::Paused() = false;
    vmprof_detail::RealResume(this);
    vmprof_skip_end();
}

// These four stand in for the six forms of RunSpecifiedBenchmarks.
inline size_t VmprofRunSpecifiedBenchmarks(BenchmarkReporter* display, BenchmarkReporter* file,
                                           const std::string& filter) {
    if (!vmprof_in_guest()) return RunSpecifiedBenchmarks(display, file, filter);
    // The default is never deleted: some versions return the same one each time.
    vmprof_detail::KeepingReporter keeping(display ? display : CreateDefaultDisplayReporter());
    return RunSpecifiedBenchmarks(&keeping, file, filter);
}

inline size_t VmprofRunSpecifiedBenchmarks(BenchmarkReporter* display = nullptr,
                                           BenchmarkReporter* file = nullptr) {
    return VmprofRunSpecifiedBenchmarks(display, file, GetBenchmarkFilter());
}

inline size_t VmprofRunSpecifiedBenchmarks(BenchmarkReporter* display, const std::string& filter) {
    return VmprofRunSpecifiedBenchmarks(display, nullptr, filter);
}

inline size_t VmprofRunSpecifiedBenchmarks(const std::string& filter) {
    return VmprofRunSpecifiedBenchmarks(nullptr, nullptr, filter);
}

}  // namespace benchmark

#define RunSpecifiedBenchmarks VmprofRunSpecifiedBenchmarks

#endif
#endif
