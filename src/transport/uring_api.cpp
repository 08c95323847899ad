// The entry points of <pindown/uring.h>, and the backend's callbacks.
#include <pindown/uring.h>

#include "base/no_cancellation.hpp"
#include "base/sized_struct.hpp"
#include "transport/buffer_table.hpp"
#include "transport/built_in.hpp"

using namespace pindown::detail;

struct pindown_uring : BufferTable {
  using BufferTable::BufferTable;
};

namespace {

pindown_uring& table_of(void* context) { return *static_cast<pindown_uring*>(context); }

// A handle is its slot plus one, so that none is null.
uint32_t slot_of(void* handle) { return static_cast<uint32_t>(reinterpret_cast<uintptr_t>(handle) - 1); }

int pin_buffer(void* context, const pindown_pin_request* request, void** handle, const char** error_text) {
  if (request->iova != reinterpret_cast<uintptr_t>(request->addr)) {
    *error_text = "io_uring has no iova";
    return -EOPNOTSUPP;
  }
  const int slot = table_of(context).pin({request->addr, request->length}, *error_text);
  if (slot < 0) return slot;
  *handle = reinterpret_cast<void*>(static_cast<uintptr_t>(slot) + 1);
  return 0;
}

int pin_plainly(void* context, void* addr, size_t length, uint64_t iova, unsigned access, void** handle) {
  const pindown_pin_request request{sizeof(request), addr, length, iova, access, PINDOWN_MEMORY_HOST, 0, -1};
  const char* unused = nullptr;
  return pin_buffer(context, &request, handle, &unused);
}

void unpin_buffer(void* context, void* handle) { table_of(context).unpin(slot_of(handle)); }

void slot_as_key(void* /*context*/, void* handle, uint32_t* lkey, uint32_t* /*rkey*/) {
  *lkey = slot_of(handle);
}

uint64_t still_pinned(void* context, int wait) { return table_of(context).still_pinned(wait != 0); }

}  // namespace

void pindown::detail::complete_if_uring(pindown_backend& backend) noexcept {
  if (backend.pin != pin_plainly && backend.unpin != unpin_buffer && backend.keys != slot_as_key) return;
  backend.flags |= PINDOWN_BACKEND_LOCKS_MEMORY | PINDOWN_BACKEND_CHARGES_USER | PINDOWN_BACKEND_OWN_REGIONS |
                   PINDOWN_BACKEND_LONG_TERM_PINS;
  if (backend.max_length == 0) backend.max_length = BufferTable::kLargestBuffer;
  if (backend.pin == pin_plainly && backend.pin_region == nullptr) backend.pin_region = pin_buffer;
  if (backend.unpin != unpin_buffer) return;
  const BufferTable& table = table_of(backend.context);
  if (table.serves_any_thread()) backend.flags |= PINDOWN_BACKEND_UNPINS_ANYWHERE;
  if (table.unpins_can_be_late() && backend.still_pinned == nullptr) backend.still_pinned = still_pinned;
}

int pindown_uring_create(io_uring* ring, unsigned slots, pindown_uring** uring) {
  return c_boundary([&] {
    pindown_uring*& result = result_slot(uring);
    if (slots > BufferTable::kMostSlots)
      fail(EINVAL, slots, " slots are more than io_uring's ", BufferTable::kMostSlots);
    result = new pindown_uring(ring, slots != 0 ? slots : BufferTable::kMostSlots);
  });
}

void pindown_uring_destroy(pindown_uring* uring) {
  const NoCancellation uncancellable;
  delete uring;
}

io_uring* pindown_uring_ring(pindown_uring* uring) { return uring != nullptr ? uring->ring() : nullptr; }

int pindown_uring_backend(pindown_uring* uring, pindown_backend* backend) {
  return c_boundary([&] {
    require(uring, "the pindown_uring");
    pindown_backend filled{};
    filled.context = uring;
    filled.pin = pin_plainly;
    filled.unpin = unpin_buffer;
    filled.keys = slot_as_key;
    filled.max_regions = uring->slots();
    write_sized(filled, backend, "pindown_backend", offsetof(pindown_backend, keys));
  });
}
