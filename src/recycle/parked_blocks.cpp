#include "recycle/parked_blocks.hpp"

namespace pindown::detail {
namespace {

const void* address_of(const Block& block) { return block.bytes.pointer(); }

}  // namespace

std::optional<Block> ParkedBlocks::park(const Block& block) noexcept {
  const std::optional<Block> oldest = parked_.size() == kMost ? unpark_oldest() : std::nullopt;
  parked_.push_back(block);
  parked_bytes_ += block.bytes.size();
  return oldest;
}

// Among equals the latest wins, as its lines are likeliest to be in the processor's cache.
std::optional<Block> ParkedBlocks::lend(size_t bytes, size_t alignment, int node,
                                        size_t most_waste) noexcept {
  // Rounding to pages wastes as much without us.
  const auto waste_of = [&](const Block& block) {
    return (block.bytes.size() - bytes) / page_size() * page_size();
  };
  auto best = parked_.end();
  for (auto block = parked_.begin(); block != parked_.end(); ++block) {
    if (block->bytes.size() >= bytes && block->node == node && (block->bytes.begin & (alignment - 1)) == 0 &&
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

std::optional<Block> ParkedBlocks::unpark_oldest(Milliseconds before) noexcept {
  if (parked_.empty() || parked_.front().parked_at >= before) return std::nullopt;
  return unpark(parked_.begin());
}

Block ParkedBlocks::unpark(Blocks::iterator block) noexcept {
  const Block taken = *block;
  parked_bytes_ -= taken.bytes.size();
  parked_.erase(block);
  return taken;
}

}  // namespace pindown::detail
