// The fifth set of held-out services, with one planted bottleneck each. The argument chooses one.
package main

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"time"
)

var completed atomic.Int64

func mix(value uint64, rounds int) uint64 {
	for ; rounds > 0; rounds-- {
		value = (value^value>>31)*0x9E3779B97F4A7C15 + 1
	}
	return value
}

var checksum atomic.Uint64

func countResult(result uint64) {
	checksum.Add(result)
	completed.Add(1)
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

// templates: automatic reloading was left on, so each request looks for an override of every template file,
// under the mutex of the template set.
var templates struct {
	sync.Mutex
	paths   []string
	version uint64
}

//go:noinline
func reloadTemplates() uint64 {
	templates.Lock()
	defer templates.Unlock()
	for _, path := range templates.paths {
		if _, err := os.Stat(path); err == nil {
			templates.version++
		}
	}
	return templates.version
}

//go:noinline
func renderPage(page uint64) uint64 { return mix(page, 50_000) }

func startTemplates() {
	for index := 0; index < 800; index++ {
		templates.paths = append(templates.paths, fmt.Sprintf("overrides/partial-%d.html", index))
	}
	for handler := 0; handler < 6; handler++ {
		go func() {
			for page := uint64(0); ; page++ {
				countResult(renderPage(page + reloadTemplates()))
			}
		}()
	}
}

// code_checks: three checks of a commit run concurrently, and the next commit waits for all of them. The search
// for copied code compares every pair of functions.
//
//go:noinline
func findCopiedCode(tree uint64) uint64 {
	for first := uint64(0); first < 900; first++ {
		for second := uint64(0); second < first; second++ {
			tree = mix(tree+second, 24)
		}
	}
	return tree
}

//go:noinline
func checkFormatting(tree uint64) uint64 { return mix(tree, 900_000) }

//go:noinline
func checkLicenses(tree uint64) uint64 { return mix(tree, 600_000) }

//go:noinline
func parseCommit(commit uint64) uint64 { return mix(commit, 200_000) }

func runCodeChecks() {
	checks := []func(uint64) uint64{checkFormatting, checkLicenses, findCopiedCode}
	for commit := uint64(0); ; commit++ {
		tree := parseCommit(commit)
		findings := make(chan uint64, len(checks))
		for _, run := range checks {
			go func(run func(uint64) uint64) { findings <- run(tree) }(run)
		}
		var report uint64
		for range checks {
			report ^= <-findings
		}
		countResult(report)
	}
}

// feature_flags: no bottleneck. Three clients each ask an HTTP server for their flags every 150 ms.
//
//go:noinline
func evaluateFlags(client uint64) uint64 { return mix(client, 40_000) }

func startFeatureFlags() {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(err)
	go http.Serve(listener, http.HandlerFunc(func(response http.ResponseWriter, request *http.Request) {
		fmt.Fprintln(response, evaluateFlags(uint64(len(request.RemoteAddr))))
	}))
	for index := 0; index < 3; index++ {
		go func() {
			client := http.Client{Transport: &http.Transport{}}
			for range time.Tick(150 * time.Millisecond) {
				response, err := client.Get("http://" + listener.Addr().String())
				check(err)
				size, err := io.Copy(io.Discard, response.Body)
				check(err)
				response.Body.Close()
				countResult(uint64(size))
			}
		}()
		time.Sleep(50 * time.Millisecond)
	}
}

func startHelpers() {
	admin, err := net.Listen("tcp", "127.0.0.1:0")
	check(err)
	go admin.Accept()
	metrics := make(chan int64)
	go func() {
		for range metrics {
		}
	}()
	go func() {
		for {
			time.Sleep(120 * time.Millisecond)
			metrics <- completed.Load()
		}
	}()
}

func main() {
	switch os.Args[1] {
	case "templates":
		startTemplates()
	case "code_checks":
		go runCodeChecks()
	case "feature_flags":
		startFeatureFlags()
	default:
		os.Exit(1)
	}
	startHelpers()
	for completed.Load() < 10 {
		time.Sleep(50 * time.Millisecond)
	}
	fmt.Println("ready 0")
	select {}
}
