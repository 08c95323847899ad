"""mpi4py-fft's three-dimensional transform, there and back, with a product in between."""
import numpy
from mpi4py import MPI
from mpi4py_fft import PFFT, newDistArray

plan = PFFT(MPI.COMM_WORLD, (128, 128, 128), dtype=float, planner_effort="FFTW_ESTIMATE")
field = newDistArray(plan, False, val=1)
for _ in range(25):
    field = numpy.array(plan.backward(plan.forward(field * field) * 0.5)) + 0.5
