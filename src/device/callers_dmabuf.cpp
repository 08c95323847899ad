#include "device/callers_dmabuf.hpp"

#include "base/error.hpp"

namespace pindown::detail {
namespace {

constexpr int kSizeBits = 40;
constexpr uintptr_t kFirstAddress = uintptr_t{1} << 62;
constexpr uint64_t kPlaces = uint64_t{1} << 22;

DmabufId id_of(int descriptor) {
  struct stat status {};
  return raw_syscall(SYS_fstat, descriptor, &status) == 0 ? DmabufId{status.st_dev, status.st_ino}
                                                          : DmabufId();
}

}  // namespace

CallersDmabuf::CallersDmabuf(int descriptor) : descriptor_(descriptor) {
  struct stat status {};
  if (fstat(descriptor, &status) != 0) fail_errno(errno, "the dmabuf's descriptor is ", descriptor);
  if (status.st_size >> kSizeBits != 0) fail(E2BIG, "a dmabuf must be smaller than 1 TiB");
  id_ = {status.st_dev, status.st_ino};
  const uintptr_t base = kFirstAddress + ((id_.inode % kPlaces) << kSizeBits);
  extent_ = {base, base + status.st_size};
}

Range CallersDmabuf::addresses_of(uint64_t offset, size_t length) const {
  if (length == 0) fail(EINVAL, "the length is zero");
  if (offset > extent_.size() || length > extent_.size() - offset)
    fail(EINVAL, length, " bytes at offset ", offset, " pass the end of the dmabuf, which has ",
         extent_.size());
  return {extent_.begin + offset, extent_.begin + offset + length};
}

bool CallersDmabuf::unchanged(Range /*bytes*/) const noexcept { return id_of(descriptor_) == id_; }

ExportedDmabuf CallersDmabuf::export_dmabuf(Range bytes) const noexcept {
  Descriptor copy = Descriptor::copy_of(descriptor_);
  if (id_of(copy.get()) != id_) return {};
  return {std::move(copy), bytes.begin - extent_.begin};
}

}  // namespace pindown::detail
