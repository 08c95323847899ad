// Two ranks exchange batches of new buffers, large and small in turn. Nothing here gives memory back: Go's own
// scavenger does, by system calls that do not go through libc. Rank 0 prints "go: N wrong of M".
package main

/*
#cgo pkg-config: ompi-c
#include <mpi.h>

static int start(void) {
  int given = 0, rank = 0;
  MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &given);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  return rank;
}
static void exchange(int rank, void* bytes, int size) {
  if (rank == 0) MPI_Send(bytes, size, MPI_CHAR, 1, 0, MPI_COMM_WORLD);
  else MPI_Recv(bytes, size, MPI_CHAR, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}
static int finish(int wrong) {
  MPI_Allreduce(MPI_IN_PLACE, &wrong, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  MPI_Finalize();
  return wrong;
}
*/
import "C"

import (
	"bytes"
	"fmt"
	"time"
	"unsafe"
)

const size = 256 << 10

func main() {
	rank := C.start()
	wrong, messages := 0, 0
	for round := 0; round < 12; round++ {
		batch := make([][]byte, []int{64, 4}[round%2])
		for i := range batch {
			batch[i] = make([]byte, size)
		}
		for _, buffer := range batch {
			messages++
			expected := bytes.Repeat([]byte{byte(messages%255 + 1)}, size)
			if rank == 0 {
				copy(buffer, expected)
			}
			C.exchange(rank, unsafe.Pointer(&buffer[0]), size)
			if !bytes.Equal(buffer, expected) {
				wrong++
			}
		}
		batch = nil
		compute()
	}
	if total := C.finish(C.int(wrong)); rank == 0 {
		fmt.Printf("go: %d wrong of %d\n", total, messages)
	}
}

var result []byte

// Other work, which makes garbage and waits now and then.
func compute() {
	for step := 0; step < 40; step++ {
		result = make([]byte, 1<<20)
		time.Sleep(10 * time.Millisecond)
	}
}
