// What tutti_alloc and tutti_free cost among holes that are too small for the request.
#include <fmt/format.h>
#include <tutti/tutti.h>

#include <chrono>
#include <cstdlib>
#include <vector>

namespace {

void check(tutti_status status) {
  if (status == TUTTI_OK) return;
  fmt::print(stderr, "{}\n", tutti_last_error());
  std::exit(1);
}

double microseconds_per_pair(size_t holes) {
  constexpr size_t kPage = 4096;
  constexpr int kPairs = 2000;
  void* lowest = nullptr;
  check(tutti_alloc(2 * kPage, &lowest));
  std::vector<void*> buffers(2 * holes);
  for (void*& buffer : buffers) check(tutti_alloc(kPage, &buffer));
  for (size_t hole = 0; hole < holes; ++hole) check(tutti_free(buffers[2 * hole + 1]));
  check(tutti_free(lowest));

  // One buffer lies below all the holes, and the other beyond them.
  const auto start = std::chrono::steady_clock::now();
  for (int pair = 0; pair < kPairs; ++pair) {
    void* buffer = nullptr;
    check(tutti_alloc((2 + pair % 2) * kPage, &buffer));
    check(tutti_free(buffer));
  }
  const std::chrono::duration<double, std::micro> time = std::chrono::steady_clock::now() - start;
  for (size_t hole = 0; hole < holes; ++hole) check(tutti_free(buffers[2 * hole]));
  return time.count() / kPairs;
}

}  // namespace

int main() {
  fmt::print("{:>8}  {}\n", "holes", "µs for tutti_alloc and tutti_free");
  for (const size_t holes : {50, 500, 5'000, 50'000}) {
    fmt::print("{:>8}  {:.2f}\n", holes, microseconds_per_pair(holes));
  }
}
