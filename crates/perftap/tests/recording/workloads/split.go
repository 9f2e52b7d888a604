// 70 and 30 percent of the work in two functions of a goroutine.
package main

import (
	"fmt"
	"runtime"
	"syscall"
	"unsafe"
)

var sink uint32

func cpuTime() int64 {
	const threadClock = 3
	var time syscall.Timespec
	syscall.RawSyscall(syscall.SYS_CLOCK_GETTIME, threadClock, uintptr(unsafe.Pointer(&time)), 0)
	return time.Nano()
}

//go:noinline
func spin() {
	for round := 0; round < 200000; round++ {
		sink = sink*31 + 7
	}
}

//go:noinline
func burn(name string, milliseconds int64) {
	start := cpuTime()
	for cpuTime()-start < milliseconds*1e6 {
		spin()
	}
	fmt.Println(name, cpuTime()-start)
}

//go:noinline
func seventy() { burn("main.seventy", 700) }

//go:noinline
func thirty() { burn("main.thirty", 300) }

func main() {
	runtime.LockOSThread()
	seventy()
	thirty()
}
