#!/usr/bin/env bash
# Builds against an installed toolkit folder, with the flags of Ascend projects' own build files.
set -euxo pipefail
source=$1 prefix=$2
root=$prefix/share/tutti/ascend
unset LD_LIBRARY_PATH

# The script selects this toolkit however it is named, and however often it is sourced.
for shell in bash $(command -v zsh); do
  LD_LIBRARY_PATH="/a:$root/lib64:/b" "$shell" -eu -c '
    cd "$1" && source ./set_env.sh && cd / && source "$1/set_env.sh"
    printenv ASCEND_HOME_PATH ASCEND_TOOLKIT_HOME ASCEND_HOME ASCEND_TOOLKIT_ROOT NPU_HOME_PATH \
      ATB_HOME_PATH LD_LIBRARY_PATH' - "$root" |
    diff <(printf '%s\n' "$root"{,,,,,} "$root/lib64:/a:/b") -
done
source "$root/set_env.sh"
[[ $LD_LIBRARY_PATH == "$root/lib64" ]]
[[ -z $(find -L "$root" -type l) ]]
[[ -z $(find "$prefix" -name libhccl.so -not -path "$root/*") ]]

warnings=(-Wall -Wextra -Wpedantic -Werror)
"$CC" -std=c99 "${warnings[@]}" "$source/tests/install/toolkit_client.c" -o toolkit_client \
  -I"$ASCEND_HOME_PATH/include" -L"$ASCEND_HOME_PATH/lib64" -lascendcl -lhccl -llcal -ldl
./toolkit_client
python3 -c '
import ctypes
hccl = ctypes.CDLL("libhccl.so")
assert hccl.HcclGroupStart() == 0 and hccl.HcclGroupEnd() == 0 and hccl.HcclGroupEnd() != 0'

# The old ABI is linked just as the new one is.
atb=(-I"$ATB_HOME_PATH/include" -L"$ATB_HOME_PATH/lib" -latb)
"$CXX" -std=c++14 "${warnings[@]}" -D_GLIBCXX_USE_CXX11_ABI=0 "$source/examples/atb_graph.cpp" "${atb[@]}" -o old_abi
"$prefix/bin/tutti" run -n 2 -- ./old_abi

# Whatever takes a string or an operation is exported for each ABI.
nm -DC --defined-only -j "$ATB_HOME_PATH/lib/libatb.so" | sed 's/@.*//' >exported
plain() { sed -E 's/\[abi:cxx(03|11)\]//g; s/\(.*//' | sort; }
grep -E 'cxx11|atb::(Operation|GraphOpBuilder)\*|atb::Operation const' exported | plain >new
grep -v cxx11 exported | grep -E 'cxx03|std::string|PrintDFX' | grep -F '(' | plain | diff new -

# A layout that the library does not have fails to link, and so do two halves that disagree.
cat >half.cpp <<'END'
#include <atb/operation.h>
int destroy(atb::Operation* operation);
#ifdef MAIN
int main() { return destroy(nullptr); }
#else
int destroy(atb::Operation* operation) { return atb::DestroyOperation(operation); }
#endif
END
"$CXX" -c half.cpp -DMAIN "${atb[0]}" -o new_half.o
"$CXX" half.cpp -D_GLIBCXX_DEBUG new_half.o "${atb[@]}" 2>errors && exit 1
grep 'undefined.*atb::DestroyOperation.*needs_no_GLIBCXX_DEBUG' errors
"$CXX" half.cpp -D_GLIBCXX_USE_CXX11_ABI=0 new_half.o "${atb[@]}" 2>errors && exit 1
grep 'undefined.*destroy(atb::Operation\*)' errors
