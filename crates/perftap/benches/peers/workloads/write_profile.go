// Built with allocations.go, it has that program write Go's own heap profile at its end.
package main

import (
	"os"
	"runtime/pprof"
)

func init() {
	atEnd = func() {
		file, err := os.Create("heap.pb.gz")
		if err == nil {
			err = pprof.WriteHeapProfile(file)
		}
		if err != nil {
			panic(err)
		}
	}
}
