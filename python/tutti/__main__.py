"""The `tutti` command: the native program, and `build-torch`, which needs this interpreter."""

import os
import signal
import sys

from tutti import _shim


def build_torch() -> None:
    try:
        print(_shim.load().__file__)
    except _shim.BuildError as error:
        sys.exit(f"tutti: {error}")


def main() -> None:
    arguments = sys.argv[1:]
    if arguments == ["build-torch"]:
        return build_torch()
    # Python ignores these, and the program and its ranks would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    program = str(_shim.PACKAGE / "bin" / "tutti")
    try:
        os.execv(program, [program, *arguments])
    except OSError as error:
        sys.exit(f"tutti: cannot run {program}: {error.strerror}. Reinstall the package tutti-ccl.")


if __name__ == "__main__":
    main()
