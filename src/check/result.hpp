#pragma once

#include "check/finding.hpp"
#include "check/scenario.hpp"

namespace tutti::check {

class Machine;

/// Compares where each byte of each output came from with what `kind` puts there. `call` is the
/// index of the machine's last call. Adds to `order` how it was reduced.
std::optional<Finding> check_result(const Machine& machine, tutti_call_kind kind, int ranks,
                                    uint32_t call, const Scenario& scenario, Order& order);

/// Likewise for a dispatch or a combine, whose scenario says what each row should be.
std::optional<Finding> check_rows(const Machine& machine, int ranks, uint32_t call,
                                  const Scenario& scenario);

}  // namespace tutti::check
