#!/usr/bin/env bash
# A library exports the symbols of its list, and no others.
set -euo pipefail
nm=$1 library=$2 list=$3

"$nm" --dynamic --defined-only --format=posix "$library" | awk '$2 != "A" {print $1}' |
  sed 's/@.*//' | LC_ALL=C sort | diff "$list" - && exit
echo "Add a new public symbol (>) to $list. A missing one (<) breaks users' programs."
exit 1
