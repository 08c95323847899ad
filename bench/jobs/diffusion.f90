! Each step sums an array expression over the ranks, in a routine with an allocatable work array.
program diffusion
  use mpi
  implicit none
  real(8), allocatable :: field(:, :)
  integer :: status, step

  call mpi_init(status)
  allocate (field(1024, 1024), source=1.0d0)
  do step = 1, 100
    call relax(field)
  end do
  call mpi_finalize(status)
contains
  subroutine relax(u)
    real(8), intent(inout) :: u(:, :)
    real(8), allocatable :: total(:, :)
    allocate (total, mold=u)
    call mpi_allreduce(cshift(u, 1, 2) + cshift(u, -1, 2), total, size(u), MPI_REAL8, MPI_SUM, MPI_COMM_WORLD, status)
    u = 0.25d0*total
  end subroutine
end program
