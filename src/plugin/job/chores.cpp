#include "plugin/job/chores.hpp"

#include <pthread.h>

#include <mutex>
#include <set>

#include "plugin/job/report.hpp"
#include "rcache/observer.h"

namespace pindown::job {
namespace {

struct Owners {
  std::mutex mutex;
  std::set<void*> all;
};
Owners& owners = *new Owners;  // never destroyed

const int forgets_owners = pthread_atfork(nullptr, nullptr, [] { new (&owners) Owners; });

void publish_each_second(void* /*owner*/) {
  static unsigned turn;
  if (++turn % 2 == 0) publish(Occasion::news);
}

}  // namespace

void start_chore(void* owner, void (*work)(void* owner)) noexcept try {
  if (work != nullptr) pindown_private_chore_1(owner, work);
  const std::lock_guard locked(owners.mutex);
  owners.all.insert(owner);
  pindown_private_chore_1(&owners, publish_each_second);
} catch (const std::bad_alloc&) {
  // The statistics are still written at the exit.
}

void end_chore(void* owner) noexcept {
  pindown_private_chore_1(owner, nullptr);
  std::unique_lock locked(owners.mutex);
  if (owners.all.erase(owner) == 0 || !owners.all.empty()) return;
  pindown_private_chore_1(&owners, nullptr);
  locked.unlock();
  publish(Occasion::rest);
}

}  // namespace pindown::job
