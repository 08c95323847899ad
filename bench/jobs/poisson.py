"""PETSc solves a Poisson problem with algebraic multigrid, and sets the solver up anew each time."""
from petsc4py import PETSc

grid = PETSc.DMDA().create([50, 50, 50], stencil_width=1, stencil_type="star")
matrix = grid.createMatrix()
starts, columns, values = matrix.getValuesCSR()
matrix.setValuesCSR(starts, columns, values - 1)
matrix.assemble()
matrix.shift(7)
for _ in range(4):
    solver = PETSc.KSP().create()
    solver.setOperators(matrix)
    solver.getPC().setType("gamg")
    solution, source = matrix.createVecs()
    source.set(1)
    solver.solve(source, solution)
    solver.destroy()
