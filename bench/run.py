"""Runs the benchmarks, and prints each figure beside its target.

The exit status is 1 if a target is missed.
"""

import argparse
import importlib.util
import os
import resource
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import fused_runs
import mpi_races
import quantised_runs
from figure import Figure
from mpi_races import BUILD, PACKAGES, ROOT, Races, install, two_cores
from on_hosts import can_isolate, run_on_two_hosts

PROGRAMS = (
    "tutti_cli footprint hccl_cost task_costs copies fused_race link_race quantised_race "
    "recorder_cost reduce_loops encryption_race recovery_test"
).split()


def build(prefixes: dict[str, Path], others: list[str]) -> None:
    entries = ";".join(f"{mpi}={prefix}" for mpi, prefix in prefixes.items())
    configure = ["cmake", "--preset", "release", f"-DTUTTI_BENCH_MPI={entries}"]
    subprocess.run(configure, cwd=ROOT, check=True, stdout=subprocess.DEVNULL)
    targets = [*others, *(f"{race}_{mpi}" for race in ("race", "window_race") for mpi in prefixes)]
    subprocess.run(["cmake", "--build", BUILD, "--target", *targets], check=True)


def kernels(_: Races) -> Iterator[Figure]:
    print("\nSums on one core, in GB/s of input", flush=True)
    output = subprocess.check_output([BUILD / "bin" / "reduce_loops"], text=True)
    print(output, end="")
    for name, *rates in map(str.split, output.splitlines()[1:]):
        yield Figure(f"sums of {name}: least rate", min(map(float, rates)), "GB/s")


def link(_: Races) -> Iterator[Figure]:
    if not can_isolate():
        yield Figure("link: network namespaces, which need root", 0, "", ">", 0)
        return
    program = str(BUILD / "bin" / "link_race")
    output = run_on_two_hosts(lambda first: [program, first.ipv4], "1gbit", each=2)
    bare, ours = map(float, output.split())
    print(f"\n16 MiB, 2 hosts of 2 ranks, 1 Gbit/s: bare TCP {bare:.0f} us, Tutti {ours:.0f} us")
    yield Figure("16 MiB on 1 Gbit/s: time over a bare TCP exchange", ours / bare, "x", "<=", 1.15)
    nominal = 8 * (16 << 20) / 1e3
    yield Figure("16 MiB on 1 Gbit/s: time over bits / rate", ours / nominal, "x", "<=", 1.15)


def encryption(_: Races) -> Iterator[Figure]:
    if not can_isolate():
        yield Figure("encryption: network namespaces, which need root", 0, "", ">", 0)
        return

    def costs(rate: str | None, *sizes: int) -> dict[int, float]:
        print(f"\nTwo hosts, {rate or 'no limit'}: bytes, then microseconds plain and encrypted")
        command = [str(BUILD / "bin" / "encryption_race"), *map(str, sizes)]
        output = run_on_two_hosts(lambda _first: command, rate, each=1)
        print(output, end="", flush=True)
        rows = (map(float, line.split()) for line in output.splitlines())
        return {int(size): encrypted / plain for size, plain, encrypted in rows}

    small = costs(None, 8, 4 << 10, 256 << 10, 16 << 20)[8]
    yield Figure("encrypted over plain: 8 bytes", small, "x", "<=", 1.3)
    large = costs("1gbit", 16 << 20)[16 << 20]
    yield Figure("encrypted over plain: 16 MiB on 1 Gbit/s", large, "x", "<=", 1.05)


def footprint(what: str, ranks: int) -> list[float]:
    def limit_descriptors() -> None:
        resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))

    programs = BUILD / "bin"
    command = [
        str(programs / "tutti"),
        "run",
        f"-n{ranks}",
        *(["--keep-going"] if what == "shrink" else []),
        "--",
        str(programs / "footprint"),
        what,
    ]
    output = subprocess.check_output(command, text=True, preexec_fn=limit_descriptors)
    return [float(word) for word in output.split()]


def memory(_: Races) -> Iterator[Figure]:
    for ranks in (2, 8, 128):
        print(f"\nWindow memory of {ranks} ranks, under ulimit -n 1024", flush=True)
        average, most = footprint("memory", ranks)
        yield Figure(f"window PSS of {ranks} ranks: mean", average, "MiB", "<=", 4)
        yield Figure(f"window PSS of {ranks} ranks: most on a rank", most, "MiB", "<=", 4)


def setup(_: Races) -> Iterator[Figure]:
    times = [footprint("setup", 8)[0] for _round in range(7)]
    yield Figure("set-up of 8 ranks: median of 7", statistics.median(times), "ms", "<", 100)


def shrink(_: Races) -> Iterator[Figure]:
    times = [footprint("shrink", 8)[0] for _round in range(21)]
    yield Figure("recovery of 8 ranks: median of 21", statistics.median(times), "ms", "<", 100)
    yield Figure("recovery of 8 ranks: worst of 21", max(times), "ms", "<", 100)


def grow(_: Races) -> Iterator[Figure]:
    times = [footprint("grow", 9)[0] for _round in range(21)]
    yield Figure("8 ranks admit a ninth: median of 21", statistics.median(times), "ms", "<", 50)


def scale(_: Races) -> Iterator[Figure]:
    print("\nA job of 32 hosts of 8 ranks, encrypted", flush=True)
    command = [str(BUILD / "bin" / "recovery_test"), "--gtest_filter=Scale.*", "--gtest_brief=1"]
    settings = {"SCALE_HOSTS": "32", "TUTTI_ENCRYPT": "always"}
    output = subprocess.check_output(command, text=True, env=os.environ | settings)
    seconds = float(output.split("the shrink took ")[1].split()[0])
    yield Figure("shrink of 256 ranks: processor time", seconds, "s", "<", 10)


def hccl(_: Races) -> Iterator[Figure]:
    print("\nBytes, then microseconds: tutti_all_reduce, HcclAllReduce and synchronise", flush=True)
    programs = BUILD / "bin"
    command = [str(programs / "tutti"), "run", "-n2", "--", str(programs / "hccl_cost")]
    output = subprocess.check_output(command, text=True)
    print(output, end="")
    rows = [[float(word) for word in line.split()] for line in output.splitlines()]
    worst = max(wrapped / native for size, native, wrapped in rows if size >= 1 << 20)
    yield Figure("HCCL over the native call, from 1 MiB up: worst size", worst, "x", "<=", 1.1)


def task_times(*command: str | Path) -> dict[str, float]:
    lines = subprocess.check_output(command, text=True).splitlines()
    return {name: float(time) for name, time in map(str.split, lines)}


def tasks(_: Races) -> Iterator[Figure]:
    print("\nStreams and graphs", flush=True)
    program = BUILD / "bin" / "task_costs"
    runs = {
        "processes": task_times(BUILD / "bin" / "tutti", "run", "-n2", "--", program, "processes"),
        "threads": task_times(program, "threads", *two_cores().split(",")),
    }
    for ranks, times in runs.items():
        for way in ("replay", "replay_on_stream", "replay_with_bindings"):
            name = f"{way.replace('_', ' ')} over 100 direct calls, {ranks}"
            yield Figure(name, times[way] / times["direct"], "x", "<=", 1.3)
        cost = times["queued"] / times["blocking"]
        yield Figure(f"1 MiB, queued and synchronised over blocking, {ranks}", cost, "x", "<=", 1.1)
    every_run = [*runs.values(), task_times(program, "queuing")]
    for kind in "collective message copy function lambda record wait graph".split():
        states = (f"queue_{state}_{kind}" for state in ("held", "running"))
        worst = max(times[state] for state in states for times in every_run)
        yield Figure(f"queuing a {kind}: worst of six settings", worst, "us", "<", 0.3)


def recorder(_: Races) -> Iterator[Figure]:
    print("\nAll-reduce of 8 bytes with and without the flight recorder, microseconds", flush=True)
    programs = BUILD / "bin"
    runs = [
        task_times(programs / "tutti", "run", "-n2", "--", programs / "recorder_cost")
        for _run in range(9)
    ]
    print(*runs, sep="\n")

    def percent_over(way: str, base: str) -> float:
        return statistics.median(100 * (run[way] / run[base] - 1) for run in runs)

    cost = percent_over("with", "without")
    yield Figure("recorder, always on: cost at 8 bytes", cost, "%", "<", 5)
    yield Figure("recorder: the same code at another address", percent_over("library", "with"), "%")
    added = statistics.median(run["traced"] - run["library"] for run in runs)
    yield Figure("recorder, tracing: added to a call of 8 bytes", added, "us")


def copies(races: Races) -> Iterator[Figure]:
    print("\nThe built-in all_reduce in microseconds, and others' times over it", flush=True)
    tutti = BUILD / "bin" / "tutti"
    sizes = [flag.partition("=")[2] for flag in races.flags if flag.startswith("--sizes=")]
    with tempfile.TemporaryDirectory() as folder:
        for algorithm in ("packets", "one_shot", "two_shot", "zero_copy"):
            text = subprocess.check_output([tutti, "show", "all_reduce", "-n2", "-a", algorithm])
            Path(folder, f"{algorithm}.tutti").write_bytes(text)
        command = [str(tutti), "run", "-n2", "--", str(BUILD / "bin" / "copies"), folder]
        command += sizes[0].split(",") if sizes else []
        output = subprocess.check_output(command, text=True)
    print(output, end="")
    header, *rows = (line.split() for line in output.splitlines())
    for way in ("registered", "direct"):
        worst = max(float(row[header.index(way)]) for row in rows)
        yield Figure(f"a user's copy over the built-in, {way}: worst size", worst, "x", "<=", 1.05)


def fused(_: Races) -> Iterator[Figure]:
    program, cores = BUILD / "bin" / "fused_race", two_cores().split(",")

    def never_slower(pair: fused_runs.Pair, link: str) -> Iterator[Figure]:
        for kind in fused_runs.KINDS:
            print(f"\nFused {kind} on {link}, microseconds per call", flush=True)
            name = f"fused {kind} over separate, {link}: worst"
            yield Figure(name, pair.worst_ratio(kind), "x", "<=", 1.05)

    yield from never_slower(fused_runs.on_one_host(program, cores), "shared memory")
    if not can_isolate():
        yield Figure("fused: network namespaces, which need root", 0, "", ">", 0)
        return
    with fused_runs.on_two_hosts(program, cores, "1gbit") as pair:
        yield from never_slower(pair, "1gbit")
    for rate in ("200mbit", "1gbit"):
        with fused_runs.on_two_hosts(program, cores, rate) as pair:
            for kind in fused_runs.KINDS:
                print(f"\nFused {kind} on {rate}, with a product as long as that", flush=True)
                name = f"fused {kind}, {rate}: transfer hidden"
                yield Figure(name, 100 * pair.hidden(kind), "%", ">=", 80)


def quantised(_: Races) -> Iterator[Figure]:
    programs, large = BUILD / "bin", 16 << 20
    sizes = [8, 512, 4 << 10, 32 << 10, 64 << 10, 128 << 10, 512 << 10, 2 << 20]
    print("\nQuantised all_reduce on shared memory, microseconds per call", flush=True)
    tables = {"shared memory": quantised_runs.on_one_host(programs, [*sizes, large])}
    if not can_isolate():
        yield Figure("quantised: network namespaces, which need root", 0, "", ">", 0)
        return
    print("\nOn a link with no limit", flush=True)
    tables["no limit"] = quantised_runs.on_two_hosts(programs, [*sizes, large], None)
    print("\nOn 1 Gbit/s", flush=True)
    tables["1 Gbit/s"] = quantised_runs.on_two_hosts(programs, [8, 64 << 10, large], "1gbit")
    print("\nBytes that one of two hosts sends, with 3 ranks on each", flush=True)
    sent = quantised_runs.on_two_hosts(programs, [large], None, each=3, sent=True)[large]

    times = tables["1 Gbit/s"][large]
    for dtype, target in (("float32", 3.3), ("bfloat16", 1.7)):
        lead = times[dtype] / times[f"{dtype}_int8"]
        yield Figure(f"int8 over {dtype}: 16 MiB of float32, 1 Gbit/s", lead, "x", ">=", target)
    for link, table in tables.items():
        small = [row for size, row in table.items() if size < 1 << 20]
        worst = max(row[f"{t}_int8"] / row[t] for row in small for t in ("float32", "bfloat16"))
        yield Figure(f"int8's time over plain, below 1 MiB, {link}: worst", worst, "x", "<", 3)
    fewer = sent["float32"] / sent["float32_int8"]
    yield Figure("float32's bytes over int8's, 2 hosts of 3 ranks", fewer, "x", ">=", 3.8)


PARTS: dict[str, Callable[[Races], Iterator[Figure]]] = {
    part.__name__: part
    for part in (
        mpi_races.all_reduce,
        mpi_races.ccu,
        mpi_races.collectives,
        mpi_races.crowded,
        mpi_races.tcp,
        mpi_races.window,
        kernels,
        link,
        encryption,
        memory,
        setup,
        shrink,
        grow,
        scale,
        hccl,
        tasks,
        recorder,
        fused,
        copies,
        quantised,
    )
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--sizes", help="such as 8,4K,2M; the targets are for the default sizes")
    parser.add_argument("--rounds", help="interleaved rounds at each size (default: 7)")
    parser.add_argument(
        "--patience",
        type=float,
        default=60,
        metavar="SECONDS",
        help="how long a race waits for the cores to come to the other distance (default: 60)",
    )
    parser.add_argument("--plot", type=Path, metavar="FILE.svg", help="draw the collectives' leads")
    for mpi in PACKAGES:
        parser.add_argument(
            f"--{mpi}", type=Path, metavar="PREFIX", help="use this one; default: install from PyPI"
        )
    parser.add_argument(
        "--only-build",
        choices=PACKAGES,
        metavar="MPI",
        help="build that one's race, and run nothing",
    )
    options = vars(parser.parse_args())
    if chosen := options["only_build"]:
        build({chosen: (options[chosen] or install(chosen)).resolve()}, [])
        return 0
    if options["plot"] and "collectives" not in options["only"]:
        parser.error("--plot draws the part `collectives`, which --only leaves out")
    if options["plot"] and not importlib.util.find_spec("matplotlib"):
        parser.error("--plot needs matplotlib, which `make python-env` puts in build/python")

    prefixes = {mpi: (options[mpi] or install(mpi)).resolve() for mpi in PACKAGES}
    for mpi, prefix in prefixes.items():
        if not (prefix / "bin" / "mpicc").exists():
            parser.error(f"--{mpi}: {prefix} has no bin/mpicc")
    build(prefixes, PROGRAMS)
    flags = [f"--{name}={options[name]}" for name in ("sizes", "rounds") if options[name]]
    races = Races(prefixes, flags, options["patience"], options["plot"])
    figures = [figure for part in options["only"] for figure in PARTS[part](races)]

    print("\nA lead is MPI's time over Tutti's. Means over sizes are geometric.")
    print(*figures, sep="\n")
    return int(any(figure.missed() for figure in figures))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except subprocess.CalledProcessError as error:
        sys.exit(str(error))
