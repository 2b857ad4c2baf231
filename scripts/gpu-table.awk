# Makes gpu-check's table from lines of "contestant ranks bytes microseconds". Exits with 1 if a
# figure of Tutti's is missing, or misses its target.
/^# / { if (!noted[$0]++) notes = notes "\n" substr($0, 3) }
/^# there are too few cards for / { too_few_cards[$8] = 1 }
!/^# / && NF == 4 && $4 ~ /^[0-9.]+$/ { us[$1, $2, $3] = $4 }

function cell(name) { return (name, ranks, bytes) in us ? us[name, ranks, bytes] : "-" }

function judge(target, met) {
  if (!met) failed = 1
  verdict = verdict (verdict == "" ? "" : "; ") target ": " (met ? "met" : "MISSED")
}

END {
  split("8 1024 32768 1048576 67108864 268435456", sizes, " ")
  split("8 B,1 KiB,32 KiB,1 MiB,64 MiB,256 MiB", names, ",")
  format = "%5s %8s %10s %10s %10s %11s %11s %10s %10s  %s\n"
  print "float32 all-reduce, microseconds a call"
  printf "%14s %-56s %s\n", "", " on one card", " a card each"
  printf format, "ranks", "size", "Tutti", "copy", "NCCL", "Gloo", "peer route", "Tutti", "NCCL", "targets"
  for (ranks = 2; ranks <= 8; ranks *= 2) {
    for (i = 1; i in sizes; ++i) {
      bytes = sizes[i]; verdict = ""
      ours = cell("tutti-one_card"); copy = cell("copy"); nccl = cell("nccl-one_card")
      if (ours == "-" || copy + 0 == 0 || cell("tutti-peer") == "-" ||
          (cell("tutti-cards") == "-" && !(ranks in too_few_cards))) {
        judge("a result", 0)
      } else {
        if (bytes + 0 <= 32768) judge("under 8", ours + 0 < 8)
        if (bytes + 0 >= 67108864) judge("1.25 x copy", ours / copy <= 1.25)
        if (nccl != "-") judge("ahead of NCCL", ours + 0 < nccl + 0)
      }
      printf format, ranks, names[i], ours, copy, nccl, cell("gloo"), cell("tutti-peer"),
             cell("tutti-cards"), cell("nccl-cards"), verdict
    }
  }
  print notes
  exit failed
}
