// One BTL's cache, as an rcache module.
#pragma once

#include <pindown/pindown.h>

#include "plugin/ompi/layout.hpp"

namespace pindown::ompi {

// The BTL's register_mem becomes the backend. Null if the cache cannot be made.
mca_rcache_base_module_t* create_module(mca_rcache_base_component_t& component,
                                        const mca_rcache_base_resources_t& resources,
                                        const pindown_options& options) noexcept;

}  // namespace pindown::ompi
