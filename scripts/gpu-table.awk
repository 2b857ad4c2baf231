# Makes gpu-check's table from lines of "contestant ranks bytes microseconds". Exits with 1 if a
# figure of Tutti's is missing, or misses its target.
/^# / { if (!noted[$0]++) notes = notes "\n" substr($0, 3); next }
NF == 4 && $4 ~ /^[0-9.]+$/ { us[$1, $2, $3] = $4 }

function cell(name) { return (name, ranks, bytes) in us ? us[name, ranks, bytes] : "-" }

END {
  split("8 1024 32768 1048576 67108864 268435456", sizes, " ")
  split("8 B,1 KiB,32 KiB,1 MiB,64 MiB,256 MiB", names, ",")
  format = "%5s %8s %10s %10s %10s %11s  %s\n"
  print "float32 all-reduce, microseconds a call"
  printf format, "ranks", "size", "Tutti", "copy", "NCCL", "Gloo", "target"
  for (ranks = 2; ranks <= 8; ranks *= 2) {
    for (i = 1; i in sizes; ++i) {
      bytes = sizes[i]; ours = cell("tutti"); copy = cell("copy"); met = 1; target = ""
      if (ours == "-" || copy + 0 == 0) {
        met = 0; target = "NO RESULT"
      } else if (bytes + 0 <= 32768) {
        met = ours + 0 < 8
        target = "under 8: " (met ? "met" : "MISSED")
      } else if (bytes + 0 >= 67108864) {
        met = ours / copy <= 1.25
        target = sprintf("1.25 x copy: %s, %.2f", met ? "met" : "MISSED", ours / copy)
      }
      if (!met) failed = 1
      printf format, ranks, names[i], ours, copy, cell("nccl"), cell("gloo"), target
    }
  }
  print notes
  exit failed
}
