#include "base/error.hpp"

#include <pthread.h>

#include <cstdlib>
#include <cstring>

namespace pindown::detail {
namespace {

// The text lives behind a key: static TLS is scarce in a library that may arrive by dlopen, and a
// thread_local string would be gone for callers that run in destructors.
pthread_key_t text_key;
const bool have_key = pthread_key_create(&text_key, std::free) == 0;

// The default model would allocate, under the loader's lock.
constinit thread_local const char* current [[gnu::tls_model("initial-exec")]] = "";

}  // namespace

const char* last_error() noexcept {
  const void* text = have_key ? pthread_getspecific(text_key) : nullptr;
  return text != nullptr ? static_cast<const char*>(text) : current;
}

void set_last_error(const char* text) noexcept {
  current = "there was no memory for the text of the error";
  if (!have_key) return;
  char* copy = strdup(text);
  std::free(pthread_getspecific(text_key));
  if (pthread_setspecific(text_key, copy) != 0) std::free(copy);
}

}  // namespace pindown::detail
