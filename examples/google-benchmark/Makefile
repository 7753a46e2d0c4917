# Builds a Google Benchmark suite whose benchmarks are regions under vmprof.

MARKS ?= ../../marks/c
CXXFLAGS ?= -O2 -g

suite: suite.cc text.cc text.h $(MARKS)/vmprof_benchmark.h $(MARKS)/vmprof.h
	$(CXX) -std=c++17 -I$(MARKS) $(CXXFLAGS) suite.cc text.cc $(LDFLAGS) -lbenchmark -pthread -o $@
