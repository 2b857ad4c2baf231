// Programs as files.

#include "api/boundary.hpp"
#include "program/text.hpp"

using namespace tutti;

tutti_status tutti_program_load(const char* path, tutti_program** program) {
  return guarded([&] {
    required(program, "the place for the new program") = nullptr;
    *program = new tutti_program{program::load_file(&required(path, "the path"))};
  });
}

tutti_status tutti_program_save(const tutti_program* program, const char* path) {
  return guarded([&] {
    program::save_file(*required(program, "the program").program, &required(path, "the path"));
  });
}
