// Replacements for the functions in libc that change mappings. Each hands its call to `observe`.
#pragma once

namespace pindown::detail {

// Patches libc, the first time and after an overwrite, or throws. Not thread-safe.
void install_hooks();

// Makes each call as the program would, and reports whether all reached a hook. They do not when something in
// front of libc makes the system call itself. Not thread-safe.
bool prove_hooks_fire();

// False from when another library patches over a hook, until install_hooks has dealt with that.
bool hooks_intact() noexcept;

}  // namespace pindown::detail
