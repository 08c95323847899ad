#include "base/error.hpp"

#include <pthread.h>

#include <cstdlib>
#include <cstring>

namespace pindown::detail {
namespace {

constexpr const char* kNoRoom = "there was no memory for the text of the error";

void free_text(void* text) {
  if (text != kNoRoom) std::free(text);
}

// The text lives behind a key, as a thread_local string would be gone for callers that run in destructors.
pthread_key_t text_key;
const bool have_key = pthread_key_create(&text_key, free_text) == 0;

// An old glibc takes the loader's lock at the first use of a library's thread-local data, such as a throw.
[[gnu::used]] const int exceptions_at_load = std::uncaught_exceptions();

}  // namespace

const char* last_error() noexcept {
  const void* text = have_key ? pthread_getspecific(text_key) : kNoRoom;
  return text != nullptr ? static_cast<const char*>(text) : "";
}

void set_last_error(const char* text) noexcept {
  if (!have_key) return;
  char* copy = strdup(text);
  free_text(pthread_getspecific(text_key));
  if (pthread_setspecific(text_key, copy != nullptr ? copy : kNoRoom) != 0) std::free(copy);
}

}  // namespace pindown::detail
