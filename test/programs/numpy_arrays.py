"""Two ranks sum NumPy arrays, which come and go."""
import numpy
from mpi4py import MPI

world = MPI.COMM_WORLD
total = numpy.empty(1 << 15)
for turn in range(25):
    world.Allreduce(numpy.full(total.shape, turn + world.rank, dtype=float), total)
    assert (total == 2 * turn + 1).all()
if world.rank == 0:
    print("all right")
