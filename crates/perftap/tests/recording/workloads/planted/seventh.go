// The seventh set of held-out services, with one planted bottleneck each. The argument chooses one.
package main

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/signal"
	"regexp"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

var completed atomic.Int64
var checksum atomic.Uint64

func mix(value uint64, rounds int) uint64 {
	for ; rounds > 0; rounds-- {
		value = (value^value>>31)*0x9E3779B97F4A7C15 + 1
	}
	return value
}

func countResult(result uint64) {
	checksum.Add(result)
	completed.Add(1)
}

// click_stream: one stage of a pipeline tries 300 regular expressions on the user agent of each click.
//
//go:noinline
func classifyUserAgent(patterns []*regexp.Regexp, agent string) uint64 {
	for index, pattern := range patterns {
		if pattern.MatchString(agent) {
			return uint64(index)
		}
	}
	return uint64(len(patterns))
}

//go:noinline
func decodeClick(click uint64) string {
	const format = "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/%d.0 Safari/537.36"
	return fmt.Sprintf(format, mix(click, 80_000)%130)
}

//go:noinline
func storeClick(class uint64) uint64 { return mix(class, 120_000) }

func runClickStream() {
	patterns := make([]*regexp.Regexp, 300)
	for index := range patterns {
		patterns[index] = regexp.MustCompile(fmt.Sprintf(`(?i)(\w+)bot-%d/(\d+)\.(\d+)`, index))
	}
	agents, classes := make(chan string, 8), make(chan uint64, 8)
	go func() {
		for agent := range agents {
			classes <- classifyUserAgent(patterns, agent)
		}
	}()
	go func() {
		for class := range classes {
			countResult(storeClick(class))
		}
	}()
	for click := uint64(0); ; click++ {
		agents <- decodeClick(click)
	}
}

// git_pushes: each push rewrites all the references of the repository under its lock. The lock is a channel with
// room for one value, so that a wait for it can be canceled.
var referencesLock = make(chan struct{}, 1)
var references [20_000]uint64

//go:noinline
func rewriteReferences(ctx context.Context, commit uint64) uint64 {
	select {
	case referencesLock <- struct{}{}:
	case <-ctx.Done():
		return 0
	}
	defer func() { <-referencesLock }()
	for index := range references {
		commit = mix(commit^references[index], 50)
		references[index] = commit
	}
	return commit
}

//go:noinline
func unpackObjects(push uint64) uint64 { return mix(push, 100_000) }

//go:noinline
func reportStatus(commit uint64) uint64 { return mix(commit, 30_000) }

func runGitPushes(ctx context.Context) {
	for client := 0; client < 6; client++ {
		go func() {
			for push := uint64(0); ; push++ {
				countResult(reportStatus(rewriteReferences(ctx, unpackObjects(push))))
			}
		}()
	}
}

// site_builds: two workers render the pages of a site, then one goroutine builds its search index.
//
//go:noinline
func buildSearchIndex(pages []uint64) (index uint64) {
	for _, page := range pages {
		index = mix(index^page, 400_000)
	}
	return index
}

//go:noinline
func renderPage(page uint64) uint64 { return mix(page, 300_000) }

func runSiteBuilds() {
	var pages [40]uint64
	var rendering sync.WaitGroup
	jobs := make(chan int, len(pages))
	for worker := 0; worker < 2; worker++ {
		go func() {
			for page := range jobs {
				pages[page] = renderPage(pages[page])
				rendering.Done()
			}
		}()
	}
	for {
		rendering.Add(len(pages))
		for page := range pages {
			jobs <- page
		}
		rendering.Wait()
		countResult(buildSearchIndex(pages[:]))
	}
}

func startHelpers() {
	admin, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		panic(err)
	}
	go admin.Accept()
	reloads := make(chan os.Signal, 1)
	signal.Notify(reloads, syscall.SIGUSR1)
	go func() {
		for metrics := time.Tick(120 * time.Millisecond); ; checksum.Store(0) {
			select {
			case <-reloads:
			case <-metrics:
			}
		}
	}()
	go func() {
		for {
			time.Sleep(300 * time.Millisecond)
			os.Getppid()
		}
	}()
}

func main() {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	switch os.Args[1] {
	case "click_stream":
		go runClickStream()
	case "git_pushes":
		go runGitPushes(ctx)
	case "site_builds":
		go runSiteBuilds()
	default:
		os.Exit(1)
	}
	startHelpers()
	for completed.Load() < 20 {
		time.Sleep(200 * time.Millisecond)
	}
	fmt.Println("ready 0")
	select {}
}
