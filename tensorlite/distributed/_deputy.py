"""The script that ``mpiexec`` runs in place of a rank that exists already: ``_deputy.py NAME SECONDS``."""

import contextlib
import os
import socket
import struct
import sys


def _is_own_user(line: socket.socket) -> bool:
    _, user, _ = struct.unpack("iII", line.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("iII")))
    return user == os.getuid()


def _stand_in(name: str, seconds: float) -> None:
    socket.setdefaulttimeout(seconds)
    with socket.socket(socket.AF_UNIX) as door:
        door.bind(f"\0{name}-{os.environ['PMI_RANK']}")  # it has no file, so a job that crashed leaves nothing behind
        door.listen()
        while not _is_own_user(line := door.accept()[0]):
            line.close()
    with socket.socket(fileno=int(os.environ["PMI_FD"])) as launcher:
        # MPI's own start would wait for ever for a rank that never comes, so the deputies wait for each other first.
        launcher.sendall(b"cmd=barrier_in\n")
        while (byte := launcher.recv(1)) != b"\n":
            if not byte:
                return
        launcher.setblocking(True)
        socket.send_fds(line, [b"."], [launcher.fileno()])
    line.setblocking(True)
    line.recv(1)  # returns when the rank has ended


if __name__ == "__main__":
    with contextlib.suppress(TimeoutError):  # the ranks report it
        _stand_in(sys.argv[1], float(sys.argv[2]))
