/* Open MPI 5's development headers include this one, but its installation leaves it out. We need nothing from
 * it. */
#pragma once
