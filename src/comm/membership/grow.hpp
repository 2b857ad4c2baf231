#pragma once

#include <tutti/recovery.h>

#include "bootstrap/admission.hpp"
#include "comm/communicator.hpp"

namespace tutti {

/// Makes a communicator of all the parent's ranks and others, which the parent either admits or
/// asks to be admitted by. Whatever goes wrong, the parent stays as it was.
std::shared_ptr<Communicator> grow(Communicator& parent, Admission::Role role,
                                   const tutti_unique_id& id, const tutti_grow_options& options);

/// For a newcomer that has no communicator.
std::shared_ptr<Communicator> join_growing(const tutti_comm_options& given);

}  // namespace tutti
