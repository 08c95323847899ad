"""Usage: gradients.py [MIB STEPS]
Data-parallel descent: each step averages a new gradient over the ranks, and frees it. Time it with and without
`pindown run`."""
import sys

import numpy
from mpi4py import MPI

mib, steps = map(int, sys.argv[1:] or ("1", "1500"))
weights = numpy.linspace(0, 1, mib << 17)
for _ in range(steps):
    gradient = 2 * (weights - 0.5)
    total = numpy.empty_like(gradient)
    MPI.COMM_WORLD.Allreduce(gradient, total)
    weights -= 0.01 * total
    del gradient, total
