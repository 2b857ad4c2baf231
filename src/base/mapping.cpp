#include "base/mapping.hpp"

#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "base/error.hpp"

namespace tutti {

Descriptor make_memory_file(const char* label) {
  return {memfd_create(label, MFD_CLOEXEC), "create shared memory"};
}

void resize_memory_file(const Descriptor& file, size_t bytes) {
  // Going over the limit would raise SIGXFSZ, which ends the process.
  rlimit limit{};
  if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && bytes > limit.rlim_cur) {
    fail(TUTTI_ERROR_RESOURCES,
         "cannot create {} bytes of shared memory. Raise the limit on file size (ulimit -f).",
         bytes);
  }
  if (ftruncate(file.get(), static_cast<off_t>(bytes)) != 0) fail_errno("size shared memory");
}

size_t page_size() { return static_cast<size_t>(sysconf(_SC_PAGESIZE)); }

bool make_private(std::span<std::byte> pages) {
  constexpr int kFlags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED;
  return pages.empty() ||
         mmap(pages.data(), pages.size(), PROT_READ | PROT_WRITE, kFlags, -1, 0) != MAP_FAILED;
}

bool SparseReader::read(size_t offset, std::span<std::byte> zeros) {
  const size_t end = offset + zeros.size();
  for (size_t at = std::max(offset, data_start_); at < end; at = std::max(at, data_start_)) {
    if (at >= data_end_) {
      const off_t data = lseek(file_, static_cast<off_t>(at), SEEK_DATA);
      if (data < 0 && errno != ENXIO) return false;
      // ENXIO means that only untouched pages follow.
      data_start_ = data < 0 ? SIZE_MAX : data;
      data_end_ = data < 0 ? SIZE_MAX : lseek(file_, data, SEEK_HOLE);
      continue;
    }
    const std::span run = zeros.subspan(at - offset, std::min(end, data_end_) - at);
    const ssize_t got = pread(file_, run.data(), run.size(), static_cast<off_t>(at));
    if (got <= 0 && (got == 0 || errno != EINTR)) return false;
    at += std::max<ssize_t>(got, 0);
  }
  return true;
}

Mapping::Mapping(const Descriptor& file, size_t bytes, size_t offset) : size_(bytes) {
  void* address = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(),
                       static_cast<off_t>(offset));
  if (address == MAP_FAILED) fail_errno("map shared memory");
  data_ = static_cast<std::byte*>(address);
  madvise(address, bytes, MADV_DONTFORK);
  madvise(address, bytes, MADV_DONTDUMP);  // a core dump would commit every page
}

Mapping::~Mapping() {
  if (!fork_guard_.inherited()) munmap(data_, size_);
}

}  // namespace tutti
