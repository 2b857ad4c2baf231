#pragma once

#include "algorithms/tuning.hpp"

namespace tutti {

class Rendezvous;

/// The table that TUTTI_TUNING names; an empty one if `path` is empty.
Tuning load_tuning_setting(const std::string& path);

/// Every rank calls, during set-up. Throws unless their tables choose the same.
void agree_on_tuning(Rendezvous& rendezvous, const Tuning& mine, const std::string& path);

}  // namespace tutti
