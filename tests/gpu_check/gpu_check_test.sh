#!/usr/bin/env bash
# usage: gpu_check_test.sh verdicts | bundle BUILD
set -euo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# expect STATUS COMMAND...; then: says PATTERN...
expect() {
  local status=0
  "${@:2}" >"$work/said" 2>&1 || status=$?
  ((status == $1)) || { cat "$work/said"; echo "exited with $status, not $1: ${*:2}"; exit 1; }
}
says() {
  for pattern; do
    grep -qE -- "$pattern" "$work/said" || { cat "$work/said"; echo "lacks: $pattern"; exit 1; }
  done
}

# The script's judgement, of programs that print what they are told to.
verdicts() {
  mkdir "$work/bin"
  cat >"$work/bin/cuda_race" <<'END'
#!/bin/sh
[ "$1" = --card ] && exec echo "a card"
[ "$1 $2" = "cards 8" ] && exec echo "# there are too few cards for 8 ranks to have one each"
for bytes in 8 1024 32768 1048576; do echo "tutti-$1 $2 $bytes ${SMALL:-7.99}"; echo "copy $2 $bytes 2"; done
[ "$1-$2" = "${HANG_AT:-}" ] && exec sleep 60
for bytes in 67108864 268435456; do echo "tutti-$1 $2 $bytes ${LARGE:-125}"; echo "copy $2 $bytes 100"; done
echo "nccl-$1 $2 1048576 ${NCCL:-9}"
echo "# nccl is 2.30.7"
END
  cat >"$work/bin/cuda_test" <<'END'
#!/bin/sh
[ "$TUTTI_TEST_GPU" = 1 ] || { echo "it would have run on the simulator"; exit 1; }
printf "${SAY:-[  PASSED  ] 3 tests.}\n"
exit "${STATUS:-0}"
END
  printf '#!/bin/sh\necho "no torch"; exit 1\n' >"$work/bin/python"
  chmod +x "$work"/bin/*
  local check=("$root/scripts/gpu-check" --build "$work" --logs "$work/logs" --python "$work/bin/python")

  expect 0 "${check[@]}" tests pytorch race
  says 'tests +ok: 3 passed' 'pytorch +not run: no torch' '8 +32 KiB +7.99 .*under 8: met' \
    '2 +64 MiB +125 +100 +- +- +125 +125 +- +1.25 x copy: met' '8 +64 MiB .* 125 +- +- +1.25' \
    '4 +1 MiB .*ahead of NCCL: met' 'nccl is 2.30.7' 'gloo is absent: no torch'
  SMALL=10.00 expect 1 "${check[@]}" race
  says 'under 8: MISSED'
  LARGE=126 expect 1 "${check[@]}" race
  says 'x copy: MISSED'
  NCCL=7 expect 1 "${check[@]}" race
  says 'ahead of NCCL: MISSED'
  for step in one_card-4 peer-4 cards-4; do
    HANG_AT=$step expect 1 "${check[@]}" --limit 1 race
    says '4 +64 MiB .*a result: MISSED' "$step was stopped after 1 s"
  done
  SAY='[  PASSED  ] 2 tests.\n[  FAILED  ] 1 test, listed below:' STATUS=1 expect 1 "${check[@]}" tests
  says 'FAILED: 2 passed, 1 failed'
  SAY='[  PASSED  ] 0 tests.\n[  SKIPPED ] 3 tests.' expect 1 "${check[@]}" tests
  says 'FAILED: 0 passed, 3 skipped'
  expect 2 "${check[@]}" everything
  expect 1 "$root/scripts/gpu-check" --build "$work/nothing"
  says 'Build with nvcc'
}

# Unpacked elsewhere, it uses nothing but itself and glibc, and without a GPU it says so.
bundle() {
  expect 0 "$root/scripts/gpu-bundle" "$1" "$work/bundle.tar.gz"
  mkdir "$work/other place"
  tar -C "$work/other place" -xf "$work/bundle.tar.gz"
  local moved="$work/other place/tutti-gpu-check"

  expect 0 env LD_LIBRARY_PATH="$moved/lib" ldd "$moved"/bin/* "$moved/lib/libtutti_cuda.so"
  says "libstdc\+\+.* => $moved" "libtutti\.so.* => $moved"
  if grep ' => ' "$work/said" | grep -vF " => $moved/" | grep -vE '^\s*lib(c|m|dl|rt|pthread)\.so'; then
    echo "these come from outside the bundle"
    exit 1
  fi
  expect 0 env LD_LIBRARY_PATH="$moved/lib" "$moved/bin/cuda_test" --gtest_list_tests

  CUDA_VISIBLE_DEVICES='' expect 1 "$moved/scripts/gpu-check"
  says 'there is no usable GPU, so nothing was run' 'driver|device'
  rm "$moved/lib/libtutti_cuda.so" # so it was the bundle's module that had answered
  expect 1 "$moved/scripts/gpu-check"
  says 'built without CUDA'
}

"$@"
