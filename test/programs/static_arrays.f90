! Two ranks exchange static arrays, one with initial values and one in a common block.
program static_arrays
  use mpi
  implicit none
  integer, parameter :: n = 32768
  double precision :: initialised(n) = 1, in_common(n)
  common /field/ in_common
  integer :: rank, error, round

  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  do round = 1, 25
    initialised = round + rank
    call MPI_Sendrecv(initialised, n, MPI_DOUBLE_PRECISION, 1 - rank, 0, in_common, n, MPI_DOUBLE_PRECISION, &
                      1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE, error)
    if (any(in_common /= round + 1 - rank)) error stop "wrong values"
  end do
  if (rank == 0) print "(a)", "all right"
  call MPI_Finalize(error)
end program
