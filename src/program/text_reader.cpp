#include <set>

#include "base/file.hpp"
#include "program/part_reader.hpp"
#include "program/text.hpp"

namespace tutti::program {
namespace {

uint64_t read_version(Scanner& in) {
  if (!in.next_line() || !in.accept(syntax::kMagic)) {
    in.fail("this is not a Tutti program, which begins \"{} 1\" or another version.",
            syntax::kMagic);
  }
  const uint64_t version = in.number("the format's version");
  if (version == 0) in.fail("versions count from 1.");
  if (version > syntax::kVersion) {
    fail(TUTTI_ERROR_UNSUPPORTED,
         "{}:{}: the file is in version {} of the format, but this Tutti reads up to version {}. "
         "Upgrade Tutti.",
         in.file(), in.line(), version, syntax::kVersion);
  }
  return version;
}

// The last line is "end", so that a file which was cut short is never taken for a whole one.
std::string_view first_word_of_next_line(Scanner& in, const char* what) {
  if (!in.next_line()) in.fail("the file stops before its last line, \"end\". Was it cut short?");
  return in.word(what);
}

void read_field(Scanner& in, std::string_view field, Spec& spec) {
  if (field == "name") {
    spec.name = in.text("the name");
  } else if (field == "kind") {
    spec.kind = static_cast<tutti_call_kind>(in.choice("a kind", names_of<tutti_call_kind>()));
  } else if (field == "ranks") {
    spec.ranks = static_cast<int>(in.number("ranks", kMostRanks));
  } else if (field == "hosts") {
    do {
      if (std::ssize(spec.hosts) == kMostRanks)
        in.fail("there are hosts for over {} ranks.", kMostRanks);
      spec.hosts.push_back(static_cast<int>(in.number("a host", kMostRanks - 1)));
    } while (in.accept(","));
  } else if (field == "maps_buffers") {
    spec.maps_buffers = true;
  } else if (field == "own_result") {
    spec.own_result = true;
  } else if (field == "least_bytes") {
    spec.least_bytes = in.number("least_bytes");
  } else if (field == "most_bytes") {
    spec.most_bytes = in.number("most_bytes");
  } else if (field == "arguments") {
    spec.arguments = in.number("arguments", kMostArguments);
  } else if (field == "only_rank") {
    spec.only_rank = in.number("only_rank", kMostRanks - 1);
  } else {
    in.fail("the header has no field {}. Instructions follow a line such as \"rank 0\".",
            excerpt(field));
  }
}

// Stops after the first word of the first section.
Spec read_header(Scanner& in, uint64_t version) {
  Spec spec;
  std::set<std::string_view> given;
  for (std::string_view field;
       (field = first_word_of_next_line(in, "a field of the header")) != "rank";) {
    if (!given.insert(field).second) in.fail("the header has {} twice.", excerpt(field));
    read_field(in, field, spec);
    if (const uint64_t needed = syntax::version_for(spec); version < needed) {
      in.fail("{} needs version {} of the format. Change the first line.", excerpt(field), needed);
    }
  }
  for (const char* field : {"name", "kind", "ranks"}) {
    if (!given.contains(field)) in.fail("the header above lacks \"{}\".", field);
  }
  try {
    validate(spec);
  } catch (const Error& error) {
    in.fail("in the header above, {}", error.what());
  }
  return spec;
}

}  // namespace

std::shared_ptr<const Program> from_text(std::string_view text, const std::string& file) {
  if (text.size() > kMostFileBytes) {
    fail_argument("{} is over the limit of {} MiB.", file, kMostFileBytes / kMiB);
  }
  Scanner in(text, file);
  const uint64_t version = read_version(in);
  Spec spec = read_header(in, version);

  std::vector<Part> parts(spec.ranks);
  for (std::string_view word; word != "end";) {
    const int rank = static_cast<int>(in.number("the rank", spec.ranks - 1));
    if (!parts[rank].code.empty()) in.fail("rank {} has two sections.", rank);
    PartReader reader(in, spec, rank);
    for (;;) {
      word = first_word_of_next_line(in, "an instruction");
      if ((word == "rank" || word == "end") && in.peek() != ":") break;
      reader.read_line(word);
    }
    parts[rank] = reader.finish();
    if (const uint64_t needed = syntax::version_for(parts[rank]); version < needed) {
      in.fail("the code of rank {} needs version {} of the format. Change the first line.", rank,
              needed);
    }
  }
  for (int rank = 0; rank < spec.ranks; ++rank) {
    if (parts[rank].code.empty() && spec.only_rank.value_or(rank) == rank) {
      in.fail("there is no section for rank {} of {}.", rank, spec.ranks);
    }
  }
  if (in.next_line()) in.fail("there is more after \"end\". A file holds one program.");
  return std::make_shared<Program>(std::move(spec), std::move(parts));
}

std::shared_ptr<const Program> load_file(const std::string& path) {
  return from_text(read_file(path, kMostFileBytes), path);
}

}  // namespace tutti::program
