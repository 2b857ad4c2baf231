// Takes the place of noticeboard_pmix.cpp where PMIx's header is not installed.

#include "base/error.hpp"
#include "bootstrap/pmi_store.hpp"

namespace tutti {
namespace {

[[noreturn]] void fail_without_pmix() {
  fail(TUTTI_ERROR_SYSTEM, "this Tutti was built without PMIx's header (Debian: libpmix-dev)");
}

}  // namespace

std::string consult_pmix(const PmiExchange& /*exchange*/, pid_t /*daemon*/) { fail_without_pmix(); }

JobSize size_from_pmix(pid_t /*daemon*/, const std::function<void()>& /*watch*/) {
  fail_without_pmix();
}

}  // namespace tutti
