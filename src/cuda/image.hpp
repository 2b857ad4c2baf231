#pragma once

#include <vector>

#include "cuda/launch.hpp"
#include "program/program.hpp"

namespace tutti::cuda {

/// Appends a part's image to `pieces`. The result's `data` is left for whoever puts them within the
/// device's reach. Throws if a kernel cannot run the part.
Image append_image(std::vector<Piece>& pieces, const std::string& name, const program::Part& part);

/// Whether it updates words of its peers atomically, which not every link between cards can do.
bool needs_atomics(const program::Part& part);

}  // namespace tutti::cuda
