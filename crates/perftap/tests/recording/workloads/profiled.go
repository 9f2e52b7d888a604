// Profiles itself with Go's own profiler, into cpu.pb.gz, heap.pb.gz and heap.txt.
package main

import (
	"context"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/pprof"
	"time"
)

var sink uint32
var kept [][]byte

func inlined() {
	for round := 0; round < 200000; round++ {
		sink = sink*31 + 7
	}
}

//go:noinline
func work(context.Context) {
	for start := time.Now(); time.Since(start) < 400*time.Millisecond; {
		inlined()
	}
}

//go:noinline
func keep(index int) { kept[index] = make([]byte, 4096) }

func create(name string) *os.File {
	file, _ := os.Create(name)
	return file
}

func main() {
	pprof.StartCPUProfile(create("cpu.pb.gz"))
	pprof.Do(context.Background(), pprof.Labels("thread", "first"), work)
	pprof.Do(context.Background(), pprof.Labels("thread", "second", "tid", "7"), work)
	pprof.StopCPUProfile()

	// A collection would allocate under the function that set it off.
	debug.SetGCPercent(-1)
	runtime.GC()
	runtime.MemProfileRate = 1
	kept = make([][]byte, 100)
	for index := 0; index < 300; index++ {
		keep(index % 100)
	}
	runtime.GC()
	pprof.Lookup("heap").WriteTo(create("heap.pb.gz"), 0)
	pprof.Lookup("heap").WriteTo(create("heap.txt"), 1)
}
