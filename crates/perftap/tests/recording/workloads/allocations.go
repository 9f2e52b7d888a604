// For each line of input, it allocates known amounts and prints them, as the runtime has counted them.
// It does not import pprof, so the linker switches its heap profile off.
package main

import (
	"bufio"
	"fmt"
	"os"
	"runtime"
)

type order struct{ fields [8]int64 }

var (
	latestOrder *order
	latestBytes []byte
	kept        [][]int64
	atEnd       = func() {}
)

func newOrder() *order { return new(order) }

//go:noinline
func small() {
	for index := 0; index < 30_000_000; index++ {
		latestOrder = newOrder()
	}
}

//go:noinline
func large() {
	for index := 0; index < 80_000; index++ {
		latestBytes = make([]byte, 10_000)
	}
}

//go:noinline
func keep() {
	for index := 0; index < 12_500; index++ {
		kept = append(kept, make([]int64, 1000)) // allocates
	}
}

func bytesOf(work func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	work()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

func main() {
	fmt.Println("rate", runtime.MemProfileRate)
	for input := bufio.NewScanner(os.Stdin); input.Scan(); {
		if input.Text() == "rate" {
			fmt.Println("rate", runtime.MemProfileRate)
			continue
		}
		small, large, keep := bytesOf(small), bytesOf(large), bytesOf(keep)
		runtime.GC()
		fmt.Printf("small %d\nlarge %d\nkeep %d\n", small, large, keep)
	}
	atEnd()
}
