// Package text has small routines, for the benchmarks to measure.
package text

import (
	"fmt"
	"sort"
	"strings"
)

// Sample returns the same words on every run.
func Sample(words int) string {
	var text strings.Builder
	for index := 0; index < words; index++ {
		fmt.Fprintf(&text, "word%d ", index*7919%101)
	}
	return text.String()
}

// CountWords returns how often each word occurs.
func CountWords(text string) map[string]int {
	counts := map[string]int{}
	for _, word := range strings.Fields(text) {
		counts[word]++
	}
	return counts
}

// SortWords returns the words in order.
func SortWords(text string) []string {
	words := strings.Fields(text)
	sort.Strings(words)
	return words
}

// Checksum returns the FNV-1a hash.
func Checksum(text string) uint32 {
	hash := uint32(0x811c9dc5)
	for index := 0; index < len(text); index++ {
		hash = (hash ^ uint32(text[index])) * 0x01000193
	}
	return hash
}
