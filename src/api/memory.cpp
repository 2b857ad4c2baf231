// Memory that peers can reach.

#include "api/boundary.hpp"
#include "base/arena.hpp"
#include "transport/memory_region.hpp"

using namespace tutti;

namespace {

tutti_status allocate_for(Arena::Use use, size_t bytes, void** ptr) {
  return guarded([&] {
    required(ptr, "ptr") = nullptr;
    *ptr = Arena::mine().allocate(bytes, use);
  });
}

}  // namespace

tutti_status tutti_alloc(size_t bytes, void** ptr) {
  return allocate_for(Arena::Use::lasting, bytes, ptr);
}

tutti_status tutti_alloc_scratch(size_t bytes, void** ptr) {
  return allocate_for(Arena::Use::scratch, bytes, ptr);
}

tutti_status tutti_free(void* ptr) {
  return guarded([&] {
    if (ptr != nullptr) Arena::mine().release(ptr);
  });
}

tutti_status tutti_alloc_file(const void* ptr, size_t bytes, int* fd, size_t* offset) {
  return guarded([&] {
    required(fd, "fd");
    required(offset, "offset");
    const std::optional<size_t> found = Arena::mine().pin(ptr, bytes);
    if (!found) fail_argument("the {} bytes at {} lie in no buffer from tutti_alloc.", bytes, ptr);
    *fd = Arena::mine().file().get();
    *offset = *found;
  });
}

tutti_status tutti_register(void* address, size_t bytes) {
  return guarded([&] { register_memory(address, bytes); });
}

tutti_status tutti_unregister(void* address, size_t bytes) {
  return guarded([&] { unregister_memory(address, bytes); });
}
