#include "base/mapping.hpp"

#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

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

Mapping::Mapping(const Descriptor& file, size_t bytes) : size_(bytes) {
  void* address = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  if (address == MAP_FAILED) fail_errno("map shared memory");
  data_ = static_cast<std::byte*>(address);
  madvise(address, bytes, MADV_DONTFORK);
  madvise(address, bytes, MADV_DONTDUMP);  // a core dump would commit every page
}

Mapping::~Mapping() {
  if (!birth_.inherited()) munmap(data_, size_);
}

}  // namespace tutti
