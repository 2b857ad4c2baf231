#pragma once

#include <memory>
#include <tutti/program.hpp>

#include "support/calls.hpp"

namespace tutti::test {

using Recorded = std::unique_ptr<tutti_program, decltype(&tutti_program_destroy)>;

inline Recorded recorded(const program::Spec& spec,
                         const std::function<void(program::Builder&)>& write) {
  tutti_program* made = nullptr;
  EXPECT_OK(program::record(spec, write, &made));
  return {made, tutti_program_destroy};
}

}  // namespace tutti::test
