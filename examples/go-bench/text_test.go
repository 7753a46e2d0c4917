// Three benchmarks, each with one line that makes it a region.

package text

import (
	"testing"

	"example/text/vmprof"
)

var sample = Sample(200)

// Results go here, so that the compiler keeps the calls.
var sink int

func BenchmarkCountWords(b *testing.B) {
	defer vmprof.Region(b)()
	for i := 0; i < b.N; i++ {
		sink = len(CountWords(sample))
	}
}

func BenchmarkSortWords(b *testing.B) {
	defer vmprof.Region(b)()
	for i := 0; i < b.N; i++ {
		sink = len(SortWords(sample))
	}
}

func BenchmarkChecksum(b *testing.B) {
	defer vmprof.Region(b)()
	for i := 0; i < b.N; i++ {
		sink = int(Checksum(sample))
	}
}
