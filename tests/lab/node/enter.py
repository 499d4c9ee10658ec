"""Becomes a container's program: `python enter.py PLAN.json PROGRAM ARGUMENT...`.

Builds a private root that shows the machine's files with the container's volumes over them. Mount
points are made in that root, so the machine's own folders are never touched.
"""

import ctypes
import json
import os
import signal
import sys

CLONE_NEWNS, CLONE_NEWUTS = 0x20000, 0x4000000
MS_BIND, MS_REC, MS_PRIVATE = 0x1000, 0x4000, 0x40000
SYS_MOUNT_SETATTR, AT_FDCWD, AT_RECURSIVE, MOUNT_ATTR_RDONLY = 442, -100, 0x8000, 1
PR_CAPBSET_DROP, PR_CAP_AMBIENT, PR_CAP_AMBIENT_LOWER, CAP_NET_BIND_SERVICE = 24, 47, 3, 10

libc = ctypes.CDLL(None, use_errno=True)


def check(result: int, what: str) -> None:
    if result != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), what)


def mount(source: str, target: str, kind: bytes | None, flags: int) -> None:
    check(libc.mount(os.fsencode(source), os.fsencode(target), kind, ctypes.c_ulong(flags), None), target)


def prctl(option: int, *arguments: int) -> None:
    check(libc.prctl(option, *map(ctypes.c_ulong, (*arguments, 0, 0))), "prctl")


def bind(source: str, target: str) -> None:
    if os.path.isdir(source):
        os.makedirs(target, exist_ok=True)
    elif not os.path.exists(target):
        os.makedirs(os.path.dirname(target), exist_ok=True)
        os.close(os.open(target, os.O_CREAT))
    mount(source, target, None, MS_BIND | MS_REC)


def make_read_only(target: str) -> None:
    attributes = (ctypes.c_uint64 * 4)(MOUNT_ATTR_RDONLY)
    path, size = os.fsencode(target), ctypes.c_size_t(ctypes.sizeof(attributes))
    check(libc.syscall(SYS_MOUNT_SETATTR, AT_FDCWD, path, AT_RECURSIVE, attributes, size), target)


def mirror(folder: str, root: str, targets: list[str]) -> None:
    """Shows a folder's entries under the root, opening up those that lie on the way to a volume."""
    for entry in os.scandir(folder):
        copy = root + entry.path
        if entry.path in targets:
            continue
        if entry.is_symlink():
            os.symlink(os.readlink(entry.path), copy)
        elif entry.path == "/run":
            os.mkdir(copy)
        elif any(target.startswith(entry.path + "/") for target in targets):
            os.mkdir(copy)
            mirror(entry.path, root, targets)
        elif os.access(entry.path, os.R_OK):
            bind(entry.path, copy)


def resolve(target: str) -> str:
    return os.path.join(os.path.realpath(os.path.dirname(target)), os.path.basename(target))


def main() -> None:
    with open(sys.argv[1]) as file:
        plan = json.load(file)
    argv, root = sys.argv[2:], plan["root"]
    mounts = sorted((resolve(target), source, read_only) for target, source, read_only in plan["mounts"])
    executable = os.open(argv[0], os.O_RDONLY)  # A volume may come to cover its path.

    check(libc.unshare(CLONE_NEWNS | CLONE_NEWUTS), "unshare")
    check(libc.sethostname(plan["hostname"].encode(), len(plan["hostname"])), "sethostname")
    mount("none", "/", None, MS_REC | MS_PRIVATE)
    mount("root", root, b"tmpfs", 0)
    mirror("/", root, [target for target, _, _ in mounts])
    for target, source, _ in mounts:
        bind(source, root + target)
    if plan["read_only_root"]:
        make_read_only(root)
    # Bound again, since the first binding only made the mount point while the root was writable.
    for target, source, read_only in mounts:
        bind(source, root + target)
        if read_only:
            make_read_only(root + target)
    os.chroot(root)
    os.chdir("/")
    if not plan["low_ports"]:
        # Root gets it back from the bounding set, and any other user from the ambient set.
        prctl(PR_CAPBSET_DROP, CAP_NET_BIND_SERVICE, 0)
        prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_LOWER, CAP_NET_BIND_SERVICE)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execve(argv[0] if os.path.exists(argv[0]) else executable, argv, plan["env"])


if __name__ == "__main__":
    main()
