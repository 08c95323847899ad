// Open MPI's development headers, in a form that C++ can read.
#pragma once

#include <opal_config.h>

// One header of 5.0 opens an `extern "C"` and never closes it. So theirs give way to one of ours.
#undef BEGIN_C_DECLS
#undef END_C_DECLS
#define BEGIN_C_DECLS
#define END_C_DECLS

extern "C" {
#include <opal/mca/rcache/base/base.h>
#include <opal/runtime/opal_params.h>
}
