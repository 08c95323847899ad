"""Data-parallel descent: each step averages a new gradient of MIB MiB over the ranks."""
import sys

import numpy
from mpi4py import MPI

mib, steps = map(int, sys.argv[1:])
weights = numpy.linspace(0, 1, mib << 17)
for _ in range(steps):
    gradient = 2 * (weights - 0.5)
    total = numpy.empty_like(gradient)
    MPI.COMM_WORLD.Allreduce(gradient, total)
    weights -= 0.01 * total
    del gradient, total
