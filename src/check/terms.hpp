// Where bytes came from. A term is an endless row of bytes, so that a range of any length is
// described by one term and a shift. Equal terms are shared.
#pragma once

#include <span>
#include <tutti/program.hpp>
#include <unordered_map>
#include <vector>

#include "base/types.hpp"

namespace tutti::check {

using TermId = uint32_t;

// These are the same at every position.
inline constexpr TermId kUndefined = 0;
inline constexpr TermId kZeros = 1;
inline constexpr TermId kOpaque = 2;  ///< computed from payload in a way that is not followed
inline constexpr TermId kTorn = 3;    ///< reduced from parts of different elements

/// Byte x of a range is byte x + shift of the term. The sum wraps.
struct Content {
  TermId term = kUndefined;
  uint64_t shift = 0;

  Content shifted(uint64_t by) const { return {term, term > kTorn ? shift + by : 0}; }
  bool operator==(const Content&) const = default;
};

struct Term {
  enum Kind : uint8_t {
    uniform,
    source,  ///< the memory of `rank` as `call` began, by address
    word,    ///< the eight bytes of `value`
    reduction,
    float32,  ///< its one operand, an unrounded reduction, as it lies in memory: `value` times as
              ///< long
    conversion,  ///< a whole row: its last operand, added to the first if there are two
  };

  Kind kind = uniform;
  bool racing = false;     ///< a reduction whose order depends on timing
  bool unrounded = false;  ///< a reduction of narrow floats whose result stays in float32
  uint8_t phase = 0;       ///< a reduction's elements start at this position, modulo their size
  tutti_dtype dtype{};
  tutti_dtype read_as{};  ///< a conversion's last operand
  tutti_op op{};
  int rank = 0;
  uint32_t call = 0;
  uint64_t value = 0;
  std::vector<Content> operands;

  bool operator==(const Term&) const = default;
};

class Terms {
 public:
  struct Manner {
    bool racing = false;
    bool unrounded = false;
  };

  Terms() : terms_(kTorn + 1) {}

  const Term& operator[](TermId id) const { return terms_[id]; }

  Content source(int rank, uint32_t call);
  Content word(uint64_t value);
  /// Elements start at byte 0 of each operand.
  Content reduction(std::span<const Content> operands, program::Arithmetic arithmetic,
                    Manner manner);
  Content conversion(std::span<const Content> operands, tutti_dtype to, tutti_dtype from,
                     uint64_t value);
  /// Between positions in a narrow type and in float32, where elements are `growth` times as long.
  Content as_float32(Content partial, uint64_t growth);
  /// Anything else than what as_float32() made is torn.
  Content from_float32(Content stored, uint64_t growth) const;

 private:
  TermId share(const Term& term);

  std::vector<Term> terms_;
  std::unordered_multimap<uint64_t, TermId> by_hash_;
  Term draft_{.kind = Term::reduction};
};

}  // namespace tutti::check
