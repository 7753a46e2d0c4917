// Goroutines that grow their stacks, pass messages and keep the collector busy.
package main

import (
	"os"
	"strconv"
	"time"
)

type node struct{ left, right *node }

//go:noinline
func grow(depth int) *node {
	if depth == 0 {
		return &node{}
	}
	return &node{grow(depth - 1), grow(depth - 1)}
}

//go:noinline
func plant(trees chan *node) {
	trees <- grow(11)
}

func main() {
	milliseconds, _ := strconv.Atoi(os.Args[1])
	trees, kept := make(chan *node), make([]*node, 16)
	for i, start := 0, time.Now(); time.Since(start).Milliseconds() < int64(milliseconds); i++ {
		go plant(trees)
		kept[i%len(kept)] = <-trees
	}
}
