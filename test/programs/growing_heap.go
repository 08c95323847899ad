// A heap that grows and shrinks on several threads. It uses C, so that it can have a library preloaded.
package main

import "C"

import (
	"runtime/debug"
	"sync"
)

func main() {
	var workers sync.WaitGroup
	for worker := 0; worker < 4; worker++ {
		workers.Add(1)
		go func() {
			defer workers.Done()
			for size := 1 << 20; size <= 128<<20; size *= 2 {
				make([]byte, size)[0] = 1
				debug.FreeOSMemory()
			}
		}()
	}
	workers.Wait()
}
