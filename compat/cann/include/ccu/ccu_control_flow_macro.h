// Branches and loops that are decided when the kernel runs. Each body is recorded once, so none
// may be left by break or return.
#pragma once

#include <ccu/ccu_variable.hpp>

namespace AscendC {
namespace ccu {
namespace detail {

// Each returns the block that it has opened, which is never 0.
TUTTI_CANN_API size_t open_if(const CondExpr& condition, Site site = {});
TUTTI_CANN_API size_t open_else(Site site = {});
TUTTI_CANN_API size_t open_while(const CondExpr& condition, Site site = {});
TUTTI_CANN_API size_t open_do(Site site = {});
/// Returns 0.
TUTTI_CANN_API size_t close(size_t block);

}  // namespace detail
}  // namespace ccu
}  // namespace AscendC

#define TUTTI_CCU_BLOCK_AS(name, open)                          \
  for (size_t name = ::AscendC::ccu::detail::open; (name) != 0; \
       (name) = ::AscendC::ccu::detail::close(name))
#define TUTTI_CCU_BLOCK_NUMBERED(number, open) TUTTI_CCU_BLOCK_AS(ccu_block_##number, open)
#define TUTTI_CCU_BLOCK(number, open) TUTTI_CCU_BLOCK_NUMBERED(number, open)

#define CCU_IF(...) TUTTI_CCU_BLOCK(__COUNTER__, open_if(__VA_ARGS__))
#define CCU_ELSE TUTTI_CCU_BLOCK(__COUNTER__, open_else())
#define CCU_WHILE(...) TUTTI_CCU_BLOCK(__COUNTER__, open_while(__VA_ARGS__))
#define CCU_DO TUTTI_CCU_BLOCK(__COUNTER__, open_do())
