#!/usr/bin/env bash
# Every public header compiles alone as C++20, and the C ones as C99 and C11 too.
set -euo pipefail
cd "$1"
cc=$2 cxx=$3
flags=(-I. -fsyntax-only -Wall -Wextra -Wpedantic -Wshadow -Werror)

for header in tutti/*.h; do
  for standard in c99 c11; do
    echo "#include <$header>" | "$cc" -std=$standard "${flags[@]}" -Wstrict-prototypes -x c -
  done
done
for header in tutti/*; do
  echo "#include <$header>" | "$cxx" -std=c++20 "${flags[@]}" -x c++ -
done
