#include "recycle/parked_blocks.hpp"

namespace pindown::detail {
namespace {

const void* address_of(const Block& block) { return block.bytes.pointer(); }

bool suits(const Block& block, const Wanted& wanted) {
  return block.node == wanted.node && (block.bytes.begin & (wanted.alignment - 1)) == 0;
}

}  // namespace

std::optional<Block> ParkedBlocks::park(const Block& block) noexcept {
  const std::optional<Block> oldest = parked_.size() == kMost ? unpark_oldest() : std::nullopt;
  parked_.push_back(block);
  parked_bytes_ += block.bytes.size();
  return oldest;
}

// Among equals the latest wins, as its lines are likeliest to be in the processor's cache.
std::optional<Block> ParkedBlocks::lend(const Wanted& wanted, size_t most_waste) noexcept {
  const size_t bytes = wanted.bytes;
  // Rounding to pages wastes as much without us.
  const auto waste_of = [&](const Block& block) {
    return (block.bytes.size() - bytes) / page_size() * page_size();
  };
  auto best = parked_.end();
  for (auto block = parked_.begin(); block != parked_.end(); ++block) {
    if (block->bytes.size() >= bytes && suits(*block, wanted) &&
        (best == parked_.end() || block->bytes.size() <= best->bytes.size()))
      best = block;
  }
  if (best == parked_.end()) return std::nullopt;
  const size_t waste = waste_of(*best);
  // A block that is not registered is not worth disturbing the layout of the heap.
  if (waste > (best->is_registered ? bytes : bytes / 8) || (waste != 0 && wasted_bytes_ + waste > most_waste))
    return std::nullopt;

  Block block = unpark(best);
  if (lent_.size() == kMost) end_loan(address_of(*std::ranges::min_element(lent_, {}, &Block::waste)));
  block.waste = waste;
  wasted_bytes_ += waste;
  lent_.push_back(block);
  return block;
}

std::optional<Block> ParkedBlocks::end_loan(const void* address) noexcept {
  const auto found = std::ranges::find(lent_, address, address_of);
  if (found == lent_.end()) return std::nullopt;
  const Block block = *found;
  wasted_bytes_ -= block.waste;
  lent_.erase(found);
  return block;
}

std::optional<Block> ParkedBlocks::unpark(const void* address) noexcept {
  const auto found = std::ranges::find(parked_, address, address_of);
  return found != parked_.end() ? std::optional(unpark(found)) : std::nullopt;
}

std::optional<Block> ParkedBlocks::unpark_oldest(const Choice& is_chosen) noexcept {
  const auto found = is_chosen ? std::ranges::find_if(parked_, std::cref(is_chosen)) : parked_.begin();
  return found != parked_.end() ? std::optional(unpark(found)) : std::nullopt;
}

std::optional<Block> ParkedBlocks::unpark_nearest(const Wanted& wanted, size_t least) noexcept {
  const auto distance = [&](const Block& block) {
    const size_t size = block.bytes.size();
    const bool may_serve =
        size > least && block.node == wanted.node && wanted.alignment <= alignof(max_align_t);
    return may_serve ? std::max(size, wanted.bytes) - std::min(size, wanted.bytes) : SIZE_MAX;
  };
  const auto found = std::ranges::min_element(parked_, {}, distance);
  return found != parked_.end() && distance(*found) != SIZE_MAX ? std::optional(unpark(found)) : std::nullopt;
}

Block ParkedBlocks::unpark(const Blocks::iterator& block) noexcept {
  const Block taken = *block;
  parked_bytes_ -= taken.bytes.size();
  parked_.erase(block);
  return taken;
}

}  // namespace pindown::detail
