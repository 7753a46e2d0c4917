// Goroutines that leave their stacks in each way that the runtime has, until the program is killed.
package main

import (
	"os"
	"runtime"
	"syscall"
	"time"
)

//go:noinline
func descend(depth int) int {
	var pad [64]int
	pad[depth%64] = depth
	if depth == 0 {
		return 0
	}
	return descend(depth-1) + pad[(depth+1)%64]
}

//go:noinline
func grower(done chan int) {
	done <- descend(40)
}

//go:noinline
func yielder() {
	for {
		runtime.Gosched()
	}
}

//go:noinline
func parker(in, out chan int) {
	for {
		out <- <-in + time.Now().Second()
	}
}

func main() {
	switch os.Args[1] {
	case "grow":
		for done := make(chan int); ; <-done {
			go grower(done)
		}
	case "schedule":
		one, other := make(chan int), make(chan int)
		go parker(one, other)
		go parker(other, one)
		go yielder()
		one <- 0
		select {}
	case "signal":
		for runtime.LockOSThread(); ; {
			syscall.Tgkill(os.Getpid(), syscall.Gettid(), syscall.SIGURG)
		}
	}
}
