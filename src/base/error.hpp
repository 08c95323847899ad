// Errors inside the library are exceptions. They become a negative errno and a text at the C boundary.
#pragma once

#include <cerrno>
#include <new>
#include <sstream>
#include <stdexcept>
#include <string>
#include <system_error>

#include "base/no_cancellation.hpp"

namespace pindown::detail {

class Error : public std::runtime_error {
 public:
  Error(int code, const std::string& text) : std::runtime_error(text), code_(code) {}
  [[nodiscard]] int code() const { return code_; }  // a positive errno

 private:
  int code_;
};

template <typename... Parts>
std::string text_of(const Parts&... parts) {
  std::ostringstream text;
  text.exceptions(std::ios::badbit);
  (text << ... << parts);
  return text.str();
}

inline std::string errno_text(int code) { return std::generic_category().message(code); }

template <typename... Parts>
[[noreturn, gnu::cold]] void fail(int code, const Parts&... parts) {
  throw Error(code, text_of(parts...));
}

// As fail, with the errno's own text at the end.
template <typename... Parts>
[[noreturn, gnu::cold]] void fail_errno(int code, const Parts&... parts) {
  fail(code, parts..., ": ", errno_text(code));
}

inline void require(const void* pointer, const char* what) {
  if (pointer == nullptr) fail(EINVAL, what, " is NULL");
}

// Where a call leaves the object that it makes. It reads NULL if the call fails.
template <typename T>
T*& result_slot(T** slot) {
  require(slot, "the pointer for the result");
  return *slot = nullptr;
}

// The calling thread's most recent error.
const char* last_error() noexcept;
void set_last_error(const char* text) noexcept;

// Runs the body of a C entry point. The body returns a status, or nothing for success.
template <typename Body>
int c_boundary(Body&& body) {
  const NoCancellation uncancellable;
  try {
    if constexpr (std::is_void_v<decltype(body())>) {
      body();
      return 0;
    } else {
      return body();
    }
  } catch (const Error& error) {
    set_last_error(error.what());
    return -error.code();
  } catch (const std::bad_alloc&) {
    set_last_error("out of memory (see ulimit -v, and after mlockall ulimit -l)");
    return -ENOMEM;
  } catch (const std::exception& error) {
    set_last_error(error.what());
    return -EIO;
  }
}

}  // namespace pindown::detail
