// The sixth set of held-out services, with one planted bottleneck each. The argument chooses one.
package main

import (
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"sort"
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

func check(err error) {
	if err != nil {
		panic(err)
	}
}

// hedged_requests: each request gets its timeout from the 99th percentile of recent latencies, which are copied
// and sorted under their mutex.
var latencies struct {
	sync.Mutex
	recent, sorted [8192]int
	next           int
}

//go:noinline
func updateTimeout(latency int) int {
	latencies.Lock()
	defer latencies.Unlock()
	latencies.recent[latencies.next%len(latencies.recent)] = latency
	latencies.next++
	latencies.sorted = latencies.recent
	sort.Ints(latencies.sorted[:])
	return latencies.sorted[len(latencies.sorted)*99/100]
}

//go:noinline
func forwardRequest(request uint64) uint64 { return mix(request, 30_000) }

func runHedgedRequests() {
	for index := range latencies.recent {
		latencies.recent[index] = int(mix(uint64(index), 3) >> 44)
	}
	inFlight := make(chan struct{}, 12)
	for request := uint64(0); ; request++ {
		inFlight <- struct{}{}
		go func(request uint64) {
			countResult(uint64(updateTimeout(int(forwardRequest(request) >> 44))))
			<-inFlight
		}(request)
	}
}

// sealed_records: data keys are not cached, so each record waits 5 ms for the key service to unwrap its key.
//
//go:noinline
func unwrapKey(service net.Conn, key []byte) {
	_, err := service.Write(key)
	check(err)
	_, err = io.ReadFull(service, key)
	check(err)
}

//go:noinline
func readRecord(offset uint64) uint64 { return mix(offset, 60_000) }

//go:noinline
func decryptRecord(record uint64, key []byte) uint64 { return mix(record+uint64(key[0]), 200_000) }

// runKeyService is a process that is not a descendant. It exits when the connection closes.
func runKeyService(client *os.File) {
	for key := make([]byte, 32); ; {
		if _, err := io.ReadFull(client, key); err != nil {
			return
		}
		time.Sleep(5 * time.Millisecond)
		client.Write(key)
	}
}

// startSelf runs this program in a new session, with the socket as descriptor 3.
func startSelf(role string, socket *os.File) *exec.Cmd {
	program, err := os.Executable()
	check(err)
	command := exec.Command(program, role)
	command.ExtraFiles = []*os.File{socket}
	command.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	check(command.Start())
	return command
}

func connectToKeyService() net.Conn {
	ends, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	check(err)
	client, server := os.NewFile(uintptr(ends[0]), "client"), os.NewFile(uintptr(ends[1]), "server")
	defer client.Close()
	defer server.Close()
	check(startSelf("detach_key_service", server).Wait())
	service, err := net.FileConn(client)
	check(err)
	return service
}

func runSealedRecords() {
	records := make(chan uint64, 16)
	for worker := 0; worker < 2; worker++ {
		go func(service net.Conn) {
			key := make([]byte, 32)
			for record := range records {
				unwrapKey(service, key)
				countResult(decryptRecord(record, key))
			}
		}(connectToKeyService())
	}
	for offset := uint64(0); ; offset++ {
		records <- readRecord(offset)
	}
}

// controller: after each update, a worker sleeps a fixed 15 ms so that its cache will show the change. The work
// queue stays full.
//
//go:noinline
func waitForCacheUpdate() { time.Sleep(15 * time.Millisecond) }

//go:noinline
func decodeEvent(event uint64) uint64 { return mix(event, 50_000) }

//go:noinline
func applyChanges(object uint64) uint64 { return mix(object, 500_000) }

//go:noinline
func updateStatus(object uint64) uint64 { return mix(object, 120_000) }

func runController() {
	objects := make(chan uint64, 32)
	for worker := 0; worker < 2; worker++ {
		go func() {
			for object := range objects {
				object = applyChanges(object)
				waitForCacheUpdate()
				countResult(updateStatus(object))
			}
		}()
	}
	for event := uint64(0); ; event++ {
		objects <- decodeEvent(event)
	}
}

func startHelpers() {
	admin, err := net.Listen("tcp", "127.0.0.1:0")
	check(err)
	go admin.Accept()
	go func() {
		for range time.Tick(100 * time.Millisecond) {
			checksum.Store(0)
		}
	}()
	go func() {
		for {
			time.Sleep(250 * time.Millisecond)
			os.Getppid()
		}
	}()
}

func main() {
	switch os.Args[1] {
	case "hedged_requests":
		go runHedgedRequests()
	case "sealed_records":
		go runSealedRecords()
	case "controller":
		go runController()
	case "detach_key_service":
		startSelf("key_service", os.NewFile(3, "client"))
		return
	case "key_service":
		runKeyService(os.NewFile(3, "client"))
		return
	default:
		os.Exit(1)
	}
	startHelpers()
	for completed.Load() < 30 {
		time.Sleep(200 * time.Millisecond)
	}
	fmt.Println("ready 0")
	select {}
}
