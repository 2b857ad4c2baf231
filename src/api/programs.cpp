// Recording, storing and registering programs.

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

tutti_status program::record(const Spec& spec, const std::function<void(Builder&)>& write,
                             tutti_program** program) {
  return guarded([&] {
    required(program, "the place for the new program") = nullptr;
    if (!write) fail_argument("the function that writes the program is empty.");
    *program = new tutti_program{record_program(spec, write)};
  });
}

tutti_status tutti_program_destroy(tutti_program* program) {
  delete program;
  return TUTTI_OK;
}

tutti_status tutti_comm_register_program(tutti_comm* comm, const tutti_program* program,
                                         size_t least_bytes, size_t most_bytes) {
  return guarded([&] {
    open(comm).programs().register_for(required(program, "the program").program, least_bytes,
                                       most_bytes);
  });
}
