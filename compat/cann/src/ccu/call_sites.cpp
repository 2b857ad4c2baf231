#include "ccu/call_sites.hpp"

#include <algorithm>
#include <array>
#include <set>
#include <utility>

#include "boundary.hpp"

#ifdef TUTTI_BACKTRACE_HEADER
#include <dlfcn.h>
#include <link.h>
#include <unwind.h>

#include TUTTI_BACKTRACE_HEADER
#endif

namespace tutti::cann::ccu {
namespace {

std::string_view last_part_of(std::string_view path) { return path.substr(path.rfind('/') + 1); }

/// What sites point to, which lasts as long as the process.
struct SiteTexts {
  std::mutex mutex;
  std::set<std::string> texts;

  const char* keep(std::string text) {
    const std::lock_guard lock(mutex);
    return texts.insert(std::move(text)).first->c_str();
  }
};

#ifdef TUTTI_BACKTRACE_HEADER

thread_local uintptr_t address_to_look_up = 0;

}  // namespace

// A reader would load every object of the process, and the C library's debug information alone
// takes a tenth of a second. So the linker sends it here, where it is shown only the caller's.
// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
using ObjectVisitor = int (*)(dl_phdr_info*, size_t, void*);
extern "C" int __real_dl_iterate_phdr(ObjectVisitor visit, void* data);
extern "C" int __wrap_dl_iterate_phdr(ObjectVisitor visit, void* data) {
  std::pair reader(visit, data);
  const auto filter = [](dl_phdr_info* object, size_t size, void* state) {
    const auto& [show, to] = *static_cast<decltype(reader)*>(state);
    const auto has_it = [&](const auto& segment) {
      return segment.p_type == PT_LOAD &&
             address_to_look_up - object->dlpi_addr - segment.p_vaddr < segment.p_memsz;
    };
    return std::any_of(object->dlpi_phdr, object->dlpi_phdr + object->dlpi_phnum, has_it)
               ? show(object, size, to)
               : 0;
  };
  return address_to_look_up != 0 ? __real_dl_iterate_phdr(filter, &reader)
                                 : __real_dl_iterate_phdr(visit, data);
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

namespace {

class DebugInformation {
 public:
  /// The line that called a primitive, or that called the C layer itself.
  std::optional<Site> site_of(uintptr_t returns_to) {
    const std::lock_guard lock(mutex_);
    Search search = look_up(returns_to);
    if (search.in_primitive && !search.site) search = look_up(caller_of(returns_to));
    return search.site;
  }

 private:
  struct Search {
    std::optional<Site> site;
    bool in_primitive = false;
  };

  // A primitive that was not inlined has a frame of its own. This is where that one returns to.
  static uintptr_t caller_of(uintptr_t returns_to) {
    struct Walk {
      uintptr_t wanted;
      uintptr_t previous = 0;
      uintptr_t found = 0;
    } walk{returns_to};
    _Unwind_Backtrace(
        [](_Unwind_Context* frame, void* data) {
          Walk& w = *static_cast<Walk*>(data);
          if (std::exchange(w.previous, _Unwind_GetIP(frame)) != w.wanted) return _URC_NO_REASON;
          w.found = w.previous;
          return _URC_END_OF_STACK;
        },
        &walk);
    return walk.found;
  }

  Search look_up(uintptr_t returns_to) {
    // Code without debug information is no error here.
    const auto ignore = [](void*, const char*, int) {};
    Search search;
    Dl_info object;
    if (dladdr(reinterpret_cast<void*>(returns_to), &object) == 0) return search;
    backtrace_state*& reader = readers_[{object.dli_fbase, object.dli_fname}];
    if (reader == nullptr) reader = backtrace_create_state(nullptr, 0, ignore, nullptr);
    if (reader == nullptr) return search;
    // It is called for each function that is inlined there, from the innermost.
    const auto visit = [](void* data, uintptr_t, const char* file, int line, const char*) {
      Search& s = *static_cast<Search*>(data);
      if (file == nullptr || line == 0) return 1;
      if (last_part_of(file) == "ccu_primitives.hpp") {
        s.in_primitive = true;
        return 0;
      }
      s.site = Site(file, line);
      return 1;
    };
    address_to_look_up = returns_to - 1;
    backtrace_pcinfo(reader, address_to_look_up, visit, ignore, &search);
    address_to_look_up = 0;
    return search;
  }

  std::mutex mutex_;
  std::map<std::pair<void*, std::string>, backtrace_state*>
      readers_;  // by object; none can be freed
};

std::optional<Site> debug_site_of(const void* returns_to) {
  return per_process<DebugInformation>().site_of(reinterpret_cast<uintptr_t>(returns_to));
}

#else

std::optional<Site> debug_site_of(const void* /*returns_to*/) { return std::nullopt; }

#endif

/// What the kernel's author calls a function of the C layer.
std::string_view primitive_of(std::string_view function) {
  constexpr std::array<std::pair<std::string_view, std::string_view>, 13> kByPrefix = {
      {{"CcuVariableCreate", "GetResByChannel"},
       {"CcuLocalNotifyRecord", "EventRecord"},
       {"CcuLocalNotifyWait", "EventWait"},
       {"CcuLoadVar", "Load"},
       {"CcuStoreVar", "Store"},
       {"CcuLocalCopy", "LocalCopy"},
       {"CcuLocalMemReduce", "LocalReduce"},
       {"CcuLocalBufferReduce", "LocalReduce"},
       {"CcuReadMemToMemReduce", "ReadReduce"},
       {"CcuRead", "Read"},
       {"CcuWriteMemToMemReduce", "WriteReduce"},
       {"CcuWriteMem", "Write"},
       {"CcuWriteBuffer", "Write"}}};
  for (const auto& [prefix, name] : kByPrefix) {
    if (function.starts_with(prefix)) return name;
  }
  return function.substr(function.starts_with("Ccu") ? 3 : 0);
}

}  // namespace

Site CallSites::site_of(const EntryPoint& entry) {
  if (announced_.file != nullptr) return std::exchange(announced_, {nullptr, 0});
  if (const std::optional<Site> site = debug_site_of(entry.returns_to)) return *site;
  const std::string_view name = primitive_of(entry.name);
  const int count = ++calls_since_[name];
  const bool has_line = last_known_.file != nullptr;
  last_counted_ = per_process<SiteTexts>().keep(
      has_line ? fmt::format("{} {} after {}", name, count, last_part_of(last_known_.file))
               : fmt::format("the kernel's {} number", name));
  return {last_counted_, has_line ? last_known_.line : count};
}

void CallSites::pass(const Site& site) {
  if (site.file == last_counted_) return;
  last_known_ = site;
  calls_since_.clear();
}

}  // namespace tutti::cann::ccu
