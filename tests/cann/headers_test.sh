#!/usr/bin/env bash
# Every header compiles alone as C++14, and ACL's and HCCL's as C99 too.
set -euo pipefail
cd "$1"
cc=$2 cxx=$3
flags=(-I. -I../../../include -fsyntax-only -Wall -Wextra -Wpedantic -Werror)

for header in acl/*.h ccu/ccu_{launch,res}.h hccl/*.h hccl.h hccl_types.h securec.h; do
  echo "#include <$header>" | "$cc" -std=c99 "${flags[@]}" -x c -
done
for header in *.h */*.h */*.hpp */*/*.h; do
  echo "#include <$header>" | "$cxx" -std=c++14 "${flags[@]}" -x c++ -
done
