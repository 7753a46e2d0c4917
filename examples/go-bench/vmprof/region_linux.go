// Package vmprof makes a benchmark a region, when it runs under vmprof.
package vmprof

import (
	"fmt"
	"runtime"
	"syscall"
	"testing"
	"time"
	"unsafe"
)

// Descriptors that are never open. An ioctl on them stops and resumes the counting of a thread.
const hold, release = 0x766d7001, 0x766d7002

var fifo, errNoGuest = syscall.Open("/dev/vmprof-mark", syscall.O_WRONLY|syscall.O_CLOEXEC, 0)

func init() {
	if errNoGuest == nil {
		relay("--waits\n") // This turns counting on.
	}
}

// Region opens a region, and returns what closes it. Before the loop: defer vmprof.Region(b)()
//
// Pass -test.benchtime 2000x or the like. The only other run is then a probe with b.N == 1.
func Region(b *testing.B) (end func()) {
	if errNoGuest != nil || b.N == 1 {
		return func() {}
	}
	end = func() { mark("end %s --count %d", b.Name(), b.N) }
	mark("begin %s", b.Name())
	return end
}

func mark(format string, arguments ...any) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	syscall.RawSyscall(syscall.SYS_IOCTL, hold, 0, 0)
	relay("--waits " + fmt.Sprintf(format, arguments...) + "\n")
	syscall.RawSyscall(syscall.SYS_IOCTL, release, 0, 0)
}

// Once the agent has taken the line, and then an empty one, the host has the mark.
func relay(line string) {
	for _, text := range []string{line, "\n"} {
		syscall.Write(fifo, []byte(text))
		for start := time.Now(); hasUnreadBytes() && time.Since(start) < 2*time.Second; {
			// time.Sleep would hand the wait to other threads, which are counted.
			syscall.Nanosleep(&syscall.Timespec{Nsec: 50_000}, nil)
		}
	}
}

func hasUnreadBytes() bool {
	var unread int32
	// TIOCINQ is FIONREAD, which writes one integer.
	syscall.RawSyscall(syscall.SYS_IOCTL, uintptr(fifo), syscall.TIOCINQ, uintptr(unsafe.Pointer(&unread)))
	return unread != 0
}
