#!/usr/bin/env bash
# Installs a build, moves the installed tree, and builds and runs the examples against it.
set -euxo pipefail
source=$1 build=$2 libdir=$3
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

"$CMAKE" --install "$build" --prefix "$work/first"
mv first prefix

expect_right_sums() {
  prefix/bin/tutti run -n 3 -- "$1" | sort >got
  printf 'rank %d of 3: 10000 of 10000 sums are right\n' 0 1 2 | diff - got
  ldd "$1" | grep -F "$work/prefix/"
}

"$CMAKE" -S "$source/examples" -B by_cmake -DCMAKE_PREFIX_PATH="$work/prefix"
"$CMAKE" --build by_cmake
expect_right_sums by_cmake/all_reduce
prefix/bin/tutti run -n 2 -- by_cmake/pipeline

read -ra flags <<<"$(PKG_CONFIG_PATH="$work/prefix/$libdir/pkgconfig" pkg-config --cflags --libs tutti)"
"$CC" -std=c99 -Wall -Wextra -Wpedantic -Werror "$source/examples/all_reduce.c" "${flags[@]}" -o by_pkg_config
expect_right_sums ./by_pkg_config

# The header, the library, its name, the command and both packages have one version.
version=$(printf '#include <tutti/tutti.h>\nTUTTI_VERSION_MAJOR TUTTI_VERSION_MINOR TUTTI_VERSION_PATCH\n' |
  "$CC" -E -P -Iprefix/include -x c - | tail -1 | tr ' ' .)
[[ $(prefix/bin/tutti --version) == "tutti $version" ]]
[[ $(PKG_CONFIG_PATH="prefix/$libdir/pkgconfig" pkg-config --modversion tutti) == "$version" ]]
grep -F "set(PACKAGE_VERSION \"$version\")" "prefix/$libdir/cmake/tutti/tutti-config-version.cmake"
ldd by_pkg_config | grep -F "libtutti.so.${version%%.*} "

# The CUDA module is found beside the library, if it was built. Only it can miss a driver or a device.
"$CC" -std=c99 -Wall -Wextra -Wpedantic -Werror -x c - -x none "${flags[@]}" -o check_cuda <<'END'
#include <stdio.h>
#include <tutti/cuda.h>
int main(void) { return tutti_cuda_check() == TUTTI_OK || puts(tutti_last_error()) < 0; }
END
[[ -f $build/lib/libtutti_cuda.so ]] && lacks='Check nvidia-smi' || lacks='built without CUDA'
CUDA_VISIBLE_DEVICES=-1 ./check_cuda | grep -F "$lacks"

expect_right_hccl_sums() {
  "$1" 3 | diff <(printf 'rank %d of 3: 10000 of 10000 sums are right\n' 0 1 2) -
  [[ $(ldd "$1" | grep -cF "$work/prefix/") == 2 ]]
}

expect_right_hccl_sums by_cmake/hccl_threads
prefix/bin/tutti run -n 2 -- by_cmake/atb_graph

read -ra flags <<<"$(PKG_CONFIG_PATH="$work/prefix/$libdir/pkgconfig" pkg-config --cflags --libs tutti-cann)"
"$CXX" -std=c++14 -Wall -Wextra -Wpedantic -Werror "$source/examples/hccl_threads.cpp" "${flags[@]}" -pthread -o hccl
expect_right_hccl_sums ./hccl

read -ra flags <<<"$(PKG_CONFIG_PATH="$work/prefix/$libdir/pkgconfig" pkg-config --cflags --libs tutti)"
"$CXX" -std=c++20 -Wall -Wextra -Wpedantic -Werror "$source/examples/ring_all_reduce.cpp" "${flags[@]}" -o ring
prefix/bin/tutti run -n 3 -- ./ring ring.tutti | sort |
  diff <(printf 'rank %d: 100000 of 100000 sums by user are right\n' 0 1 2) -
prefix/bin/tutti show ring.tutti | cmp - ring.tutti

mv prefix 'moved again'
bash "$source/tests/install/toolkit_test.sh" "$source" "$(pwd -P)/moved again"
