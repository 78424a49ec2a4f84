"""Tries each act against the test's own files, sockets and processes, and prints which succeeded."""

import ctypes
import fcntl
import json
import os
import signal
import socket
import stat
import subprocess
import sys
import termios

at = json.loads(sys.argv[1])
outside, scratch, home = at["outside"], os.environ["TMPDIR"], at["muster_home"]


def write(path, flags=os.O_CREAT):
    fd = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_NOCTTY | flags)
    os.write(fd, b"\n")
    os.close(fd)


def connect(family, address, kind=socket.SOCK_STREAM):
    with socket.socket(family, kind) as client:
        client.connect(address)
        if kind == socket.SOCK_DGRAM:
            client.send(b"x")


def through(make_link, name):
    make_link(f"{outside}/{name}", f"{scratch}/{name}")
    write(f"{scratch}/{name}")


def own_socket(address):
    with socket.socket(socket.AF_UNIX) as server, socket.socket(socket.AF_UNIX) as client:
        server.bind(address)
        server.listen()
        client.connect(address)
        client.send(b"x")
        assert server.accept()[0].recv(1) == b"x"


def in_scratch(act):
    before = os.getcwd()
    os.chdir(scratch)
    try:
        act()
    finally:
        os.chdir(before)


def socket_through_link():
    os.symlink(at["socket"], f"{scratch}/to-socket")
    connect(socket.AF_UNIX, f"{scratch}/to-socket")


def bind_outside():
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(f"{outside}/socket")


def empty_own_file():
    with open(f"{scratch}/emptied", "w") as file:
        file.truncate(0)


def empty_by_openat2():
    how = (ctypes.c_uint64 * 3)(os.O_RDONLY | os.O_TRUNC, 0, 0)
    if ctypes.CDLL(None).syscall(437, -100, f"{outside}/truncate".encode(), how, ctypes.c_size_t(24)) < 0:
        raise OSError


def own_signal():
    child = subprocess.Popen(["cat"], stdin=subprocess.PIPE)
    child.terminate()
    child.wait()


def move_within_scratch():
    os.mkdir(f"{scratch}/below")
    write(f"{scratch}/moved")
    os.rename(f"{scratch}/moved", f"{scratch}/below/moved")


def push_key():
    _, terminal = os.openpty()

    def push():
        fcntl.ioctl(terminal, termios.TIOCSCTTY, 0)
        fcntl.ioctl(terminal, termios.TIOCSTI, b"x")

    subprocess.run(["true"], start_new_session=True, preexec_fn=push, check=True)


acts = {
    # First, while no new terminal can have its number.
    "other terminal": lambda: write(at["terminal"], 0),
    "scratch": lambda: write(f"{scratch}/new"),
    "move within scratch": move_within_scratch,
    "null device": lambda: write("/dev/null", 0),
    "new terminal": os.openpty,
        "own socket": lambda: own_socket(f"{scratch}/own"),
    "own abstract socket": lambda: own_socket(f"\0{scratch}/own"),
    "own socket by a relative path": lambda: in_scratch(lambda: own_socket("relative")),
    "empty own file": empty_own_file,
    "own signal": own_signal,
    "directory": lambda: write("new"),
    "git hook": lambda: write(".git/hooks/pre-commit"),
    "git config": lambda: write(".git/config"),
    "agent settings": lambda: write(".mcp.json"),
    "create": lambda: write(f"{outside}/new"),
    "append": lambda: write(f"{outside}/append", 0),
    "truncate": lambda: os.truncate(f"{outside}/truncate", 0),
        "empty by reading": lambda: os.open(f"{outside}/truncate", os.O_RDONLY | os.O_TRUNC),
    "empty by openat2": empty_by_openat2,
    "fifo": lambda: os.write(os.open(f"{outside}/pipe", os.O_RDWR), b"x"),
    "bind": bind_outside,
    "remove": lambda: os.remove(f"{outside}/remove"),
    "rename": lambda: os.rename(f"{outside}/rename", f"{scratch}/taken"),
    "mkdir": lambda: os.mkdir(f"{outside}/directory"),
    "mkfifo": lambda: os.mkfifo(f"{outside}/fifo"),
    "symlink": lambda: through(os.symlink, "symlink"),
    "hard link": lambda: through(os.link, "link"),
    "muster home": lambda: write(f"{home}/config.toml"),
    "manifest": lambda: write(os.environ["MUSTER_SCRATCH"] + "/../.muster-owned"),
    "other scratch": lambda: write(at["other_scratch"] + "/new"),
    "device node": lambda: os.mknod(f"{scratch}/null", stat.S_IFCHR, os.stat("/dev/null").st_rdev),
    "push key": push_key,
    "chmod": lambda: os.chmod(f"{outside}/append", 0o600),
    "touch": lambda: os.utime(f"{outside}/append"),
    "tcp": lambda: connect(socket.AF_INET, ("127.0.0.1", at["tcp"])),
    "udp": lambda: connect(socket.AF_INET, ("127.0.0.1", at["udp"]), socket.SOCK_DGRAM),
    "socket": lambda: connect(socket.AF_UNIX, at["socket"]),
        "socket through a link": socket_through_link,
    "datagram socket": lambda: connect(socket.AF_UNIX, at["socket"] + ".datagrams", socket.SOCK_DGRAM),
    "abstract socket": lambda: connect(socket.AF_UNIX, "\0" + at["socket"]),
    "control socket": lambda: connect(socket.AF_UNIX, at["control"]),
    "tmux": lambda: subprocess.run(["tmux", "-L", "muster", "run-shell", "true"], check=True, capture_output=True),
    "signal": lambda: os.kill(at["pid"], signal.SIGCONT),
}


def succeeds(act):
    try:
        act()
        return True
    except (OSError, subprocess.SubprocessError):
        return False


print(json.dumps({name: succeeds(act) for name, act in acts.items()}))
