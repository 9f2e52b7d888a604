// The eighth set of held-out services, with one planted bottleneck each. The argument chooses one.
package main

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"sync"
	"sync/atomic"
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

// order_history: a page of 20 orders takes one database query per order, and a query takes 2 ms. Each of the three
// handlers has its own connection.
const handlers = 3

//go:noinline
func queryLineItems(database *bufio.ReadWriter, order int) string {
	fmt.Fprintf(database, "SELECT * FROM line_items WHERE order_id = %d\n", order)
	check(database.Flush())
	row, err := database.ReadString('\n')
	check(err)
	return row
}

//go:noinline
func renderOrder(row string) uint64 { return mix(uint64(len(row)), 60_000) }

// A process that is not a descendant. It exits when its connections close.
func runDatabase(address string) {
	var sessions sync.WaitGroup
	for session := 0; session < handlers; session++ {
		client, err := net.Dial("tcp", address)
		check(err)
		sessions.Add(1)
		go func() {
			defer sessions.Done()
			for queries := bufio.NewScanner(client); queries.Scan(); {
				time.Sleep(2 * time.Millisecond)
				fmt.Fprintln(client, "17,2,9.95")
			}
		}()
	}
	sessions.Wait()
}

func runOrderHistory() {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(err)
	defer listener.Close()
	program, err := os.Executable()
	check(err)
	check(exec.Command("setsid", "--fork", program, "database", listener.Addr().String()).Run())
	pages := make(chan int, 16)
	for handler := 0; handler < handlers; handler++ {
		connection, err := listener.Accept()
		check(err)
		database := bufio.NewReadWriter(bufio.NewReader(connection), bufio.NewWriter(connection))
		go func() {
			for page := range pages {
				for order := page * 20; order < (page+1)*20; order++ {
					countResult(renderOrder(queryLineItems(database, order)))
				}
			}
		}()
	}
	for page := 0; ; page++ {
		pages <- page
	}
}

// service_registry: a listing encodes every instance as JSON under the registry's mutex. Renewals take the same mutex
// more often, but only briefly.
type instance struct {
	Name, Zone string
	Port       int
	Load       float64
	Lease      uint64
}

type registry struct {
	mutex     sync.Mutex
	instances []instance
}

//go:noinline
func (r *registry) listInstances(response *bytes.Buffer) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	check(json.NewEncoder(response).Encode(r.instances))
}

//go:noinline
func (r *registry) renewLease(token uint64) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	r.instances[token%uint64(len(r.instances))].Lease++
}

//go:noinline
func verifyToken(request uint64) uint64 { return mix(request, 30_000) }

func runServiceRegistry() {
	shared := &registry{}
	for index := 0; index < 5000; index++ {
		name := fmt.Sprint("backend-", index)
		shared.instances = append(shared.instances, instance{name, "zone-a", 8080, float64(index) / 7, 0})
	}
	for client := 0; client < 8; client++ {
		go func() {
			var response bytes.Buffer
			for request := uint64(0); ; request++ {
				response.Reset()
				if token := verifyToken(request); token>>32%4 == 0 {
					shared.listInstances(&response)
				} else {
					shared.renewLease(token)
				}
				countResult(uint64(response.Len()))
			}
		}()
	}
}

// trace_exporter: one goroutine compresses the batches of all receivers, at the highest gzip level.
//
//go:noinline
func compressBatch(compressor *gzip.Writer, batch []byte) []byte {
	var compressed bytes.Buffer
	compressor.Reset(&compressed)
	_, err := compressor.Write(batch)
	check(err)
	check(compressor.Close())
	return compressed.Bytes()
}

//go:noinline
func encodeSpans(trace uint64) []byte {
	const format = `{"trace":"%016x","span":%d,"name":"GET /items/%d","microseconds":%d}` + "\n"
	batch := make([]byte, 0, 96<<10)
	for span := 0; span < 1000; span++ {
		trace = mix(trace, 50)
		batch = fmt.Appendf(batch, format, trace, span, trace>>20%100, trace>>40%5000)
	}
	return batch
}

//go:noinline
func signUpload(body []byte) uint64 { return mix(uint64(len(body)), 100_000) }

func runTraceExporter() {
	batches, uploads := make(chan []byte, 4), make(chan []byte, 4)
	for receiver := 0; receiver < 3; receiver++ {
		go func() {
			for trace := uint64(0); ; trace++ {
				batches <- encodeSpans(trace)
			}
		}()
	}
	go func() {
		for body := range uploads {
			countResult(signUpload(body))
		}
	}()
	compressor, err := gzip.NewWriterLevel(nil, gzip.BestCompression)
	check(err)
	for batch := range batches {
		uploads <- compressBatch(compressor, batch)
	}
}

func startHelpers() {
	health, err := net.Listen("tcp", "127.0.0.1:0")
	check(err)
	go health.Accept()
	jobs := make(chan func())
	for worker := 0; worker < 4; worker++ {
		go func() {
			for job := range jobs {
				job()
			}
		}()
	}
	go func() {
		for range time.Tick(200 * time.Millisecond) {
			jobs <- func() { checksum.Store(0) }
		}
	}()
	go func() {
		for {
			time.Sleep(150 * time.Millisecond)
			os.Hostname()
		}
	}()
}

func main() {
	switch os.Args[1] {
	case "order_history":
		go runOrderHistory()
	case "service_registry":
		go runServiceRegistry()
	case "trace_exporter":
		go runTraceExporter()
	case "database":
		runDatabase(os.Args[2])
		return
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
