// Spends the same time at each way of crossing between Go and C. With an argument, it waits in C instead.
package main

// #include "native.h"
import "C"

import (
	"fmt"
	"os"
	"runtime"
	"syscall"
	"unsafe"
)

const milliseconds = 200

var sink uint32

func cpuTime() int64 {
	const threadClock = 3
	var time syscall.Timespec
	syscall.RawSyscall(syscall.SYS_CLOCK_GETTIME, threadClock, uintptr(unsafe.Pointer(&time)), 0)
	return time.Nano()
}

//go:noinline
func burn(name string) {
	start := cpuTime()
	for cpuTime()-start < milliseconds*1e6 {
		for round := 0; round < 200000; round++ {
			sink = sink*31 + 7
		}
	}
	fmt.Println(name, cpuTime()-start)
}

//go:noinline
func inCallback() { burn("main.inCallback") }

//go:noinline
func onCThread() { burn("main.onCThread") }

//go:noinline
func growStack(index uint32) byte {
	var large [1 << 20]byte
	large[index%8] = 1
	return large[sink%8]
}

//export goCallback
func goCallback(job C.int) {
	switch job {
	case C.BURN:
		inCallback()
	case C.BURN_ON_C_THREAD:
		onCThread()
	case C.CALL_C:
		C.nested(milliseconds)
	case C.GROW_STACK:
		growStack(sink)
	case C.WAIT:
		C.wait_for_line()
	}
}

//go:noinline
func callKeepingFp() { C.keeps_fp(milliseconds) }

//go:noinline
func callReusingFp() { C.reuses_fp(milliseconds) }

//go:noinline
func callBack(job C.int) { C.call_go(job) }

//go:noinline
func callMovingStack() { C.after_move(milliseconds) }

func main() {
	runtime.LockOSThread()
	if len(os.Args) > 1 {
		callBack(C.WAIT)
		return
	}
	callKeepingFp()
	callReusingFp()
	callBack(C.BURN)
	callBack(C.CALL_C)
	callMovingStack()
	C.run_thread()
}
