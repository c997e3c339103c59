package supervisor

import (
	"fmt"
	"net"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/pprof"
)

// The soak test compiles this file into corona, because the agent and the supervisor export no metrics.
// Each connection receives one line with the live heap size and the goroutine count, followed by a heap profile.
func init() {
	runtime.MemProfileRate = 16 << 10
	listener, err := net.Listen("unix", fmt.Sprint("@corona-soak-", os.Getpid()))
	if err != nil {
		panic(err)
	}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			runtime.GC() // a sync.Pool survives one collection
			debug.FreeOSMemory()
			var memory runtime.MemStats
			runtime.ReadMemStats(&memory)
			fmt.Fprintln(conn, memory.HeapAlloc, runtime.NumGoroutine())
			_ = pprof.WriteHeapProfile(conn)
			_ = conn.Close()
		}
	}()
}
