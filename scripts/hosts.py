"""Makes several hosts out of one machine, for tests and benchmarks.

    with hosts(2, rate="1gbit") as (first, second):
        subprocess.run([*second.prefix, "ping", "-c1", first.ipv4])

Each host has its own network, host name and /etc/hosts, and a link to a switch that leads nowhere
else. The namespaces have no names: each is held by a process that ends when its pipe to this one
closes, so runs cannot collide, and not even SIGKILL leaves one behind.

Without the privilege to make them, the hosts share loopback and differ only in TUTTI_HOST.
"""

import functools
import os
import shlex
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

MOST_HOSTS = 250
_TOOLS = f"{os.environ.get('PATH', os.defpath)}:/usr/sbin:/sbin"


def _run(prefix: list[str], script: str) -> None:
    command = [*prefix, "sh", "-ec", script]
    subprocess.run(command, check=True, env={**os.environ, "PATH": _TOOLS}, timeout=60)


@dataclass(frozen=True)
class Host:
    name: str
    ipv4: str  # empty if it has none
    ipv6: str
    interface: str
    prefix: list[str]  # runs the command that follows it on this host, in the same process
    remote_shell: str  # a stand-in for ssh, which reaches every host by its name

    def cut(self) -> None:
        """Drops all that crosses this host's link from now on, and tells neither side."""
        if self.interface == "lo":
            raise RuntimeError("cutting a link needs network namespaces")
        # In the switch: a sender would be told of a packet that its own host dropped.
        chain = "{ type filter hook prerouting priority 0; }"
        rules = f"""add table bridge cut; add chain bridge cut in {chain}
                    add rule bridge cut in iifname {self.name} drop
                    add chain bridge cut out {chain.replace("prerouting", "postrouting")}
                    add rule bridge cut out oifname {self.name} drop"""
        _run([str(Path(self.remote_shell).with_name("switch"))], f"nft {shlex.quote(rules)}")


@functools.cache
def can_isolate() -> bool:
    """Whether this process may make real hosts."""
    if not all(shutil.which(tool, path=_TOOLS) for tool in ("ip", "nsenter", "unshare")):
        return False
    script = "mount -t sysfs sysfs /sys; ip link add type bridge; ip link add type veth"
    probe = ["unshare", "--net", "--uts", "--mount", "sh", "-ec", script]
    return subprocess.run(probe, env={"PATH": _TOOLS}, capture_output=True).returncode == 0


def _write_script(path: Path, body: str) -> list[str]:
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return [str(path)]


def _write_remote_shell(folder: Path) -> str:
    body = """while [ "${1#-}" != "$1" ]; do shift; done
host=$1; shift
exec env -i PATH="$PATH" HOME="$HOME" "$(dirname "$0")/$host" sh -c "$*\""""
    return _write_script(folder / "ssh", body)[0]


def _end_tenants(holder: int) -> None:
    """Whatever is in the holder's network was started through its prefix."""
    network = os.readlink(f"/proc/{holder}/ns/net")
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if os.readlink(process / "ns/net") == network:
                os.kill(int(process.name), signal.SIGKILL)


@contextmanager
def _namespaces(entrance: Path) -> Iterator[int]:
    """Gives the process that holds them, and writes a script that enters them."""
    command = ["unshare", "--net", "--uts", "--mount", "sh", "-c", "echo ready; exec cat"]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, start_new_session=True) as holder:
        if not (holder.stdout and holder.stdout.readline()):
            raise RuntimeError("cannot make namespaces")
        enter = f"nsenter --target {holder.pid} --net --uts --mount --root"  # in a chroot too
        _write_script(entrance, f'exec {enter} env --chdir="$PWD" "$@"')
        try:
            yield holder.pid
        finally:
            _end_tenants(holder.pid)


def _connect(host: Host, holder: int, switch: list[str], names: Path, rate: str | None) -> None:
    _run(
        switch,
        f"""ip link add {host.name} type veth peer name {host.interface} netns {holder}
            ip link set {host.name} master switch up""",
    )
    _run(
        host.prefix,
        f"""hostname {host.name}
            mount --bind {shlex.quote(str(names))} /etc/hosts
            mount -t sysfs sysfs /sys
            ip link set lo up
            ip link set {host.interface} addrgenmode none
            {f"ip address add {host.ipv4}/24 dev {host.interface}" if host.ipv4 else ""}
            {f"ip address add {host.ipv6}/64 dev {host.interface} nodad" if host.ipv6 else ""}
            ip link set {host.interface} up""",
    )
    if rate:
        # The bucket holds two of the largest segments that the kernel hands to a device.
        limit = f"root tbf rate {shlex.quote(rate)} burst 128kb latency 200ms"
        _run(host.prefix, f"tc qdisc add dev {host.interface} {limit}")
        _run(switch, f"tc qdisc add dev {host.name} {limit}")


@contextmanager
def hosts(
    count: int,
    *,
    rate: str | None = None,
    ipv4: bool = True,
    ipv6: bool = True,
    own_name_is_loopback: bool = False,
    isolate: bool | None = None,
) -> Iterator[list[Host]]:
    """Gives `count` hosts. Processes that still run on isolated ones at the end are killed.

    `rate` limits each link in each direction, in tc's units. `own_name_is_loopback` lets each host
    resolve its own name to 127.0.1.1, as Debian's installer does. `isolate` is by default whatever
    `can_isolate` says.
    """
    if not 1 <= count <= MOST_HOSTS or not (ipv4 or ipv6):
        raise ValueError(f"ask for 1 to {MOST_HOSTS} hosts, with IPv4 or IPv6")
    isolate = can_isolate() if isolate is None else isolate
    if not isolate and (rate or own_name_is_loopback):
        raise RuntimeError("these hosts need network namespaces. Run as root, with iproute2.")

    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tutti-hosts-")))
        shell = _write_remote_shell(folder)
        made = [
            Host(
                name=f"host{index}",
                ipv4=(f"192.0.2.{index + 1}" if isolate else "127.0.0.1") * ipv4,
                ipv6=(f"2001:db8::{index + 1}" if isolate else "::1") * ipv6,
                interface="eth0" if isolate else "lo",
                prefix=[str(folder / f"host{index}")],
                remote_shell=shell,
            )
            for index in range(count)
        ]
        if not isolate:
            for host in made:
                _write_script(folder / host.name, f'exec env TUTTI_HOST={host.name} "$@"')
            yield made
            return

        switch = [str(folder / "switch")]
        stack.enter_context(_namespaces(folder / "switch"))
        _run(switch, "ip link add switch type bridge mcast_snooping 0; ip link set switch up")
        for host in made:
            lines = ["127.0.0.1 localhost", "::1 localhost"]
            for other in made:
                own = other is host and own_name_is_loopback
                lines.append(f"{'127.0.1.1' if own else other.ipv4 or other.ipv6} {other.name}")
            names = folder / f"{host.name}.names"
            names.write_text("\n".join(lines) + "\n")
            holder = stack.enter_context(_namespaces(folder / host.name))
            _connect(host, holder, switch, names, rate)
        yield made
