"""Writes an archive as docs/formats.md describes it, with the flaw that argv[1] names."""

import hashlib
import io
import subprocess
import sys
import tarfile
from pathlib import Path

flaw = sys.argv[1]
sha = lambda data: hashlib.sha256(data).hexdigest().encode()


class Link(bytes):
    pass


def walk(folder, prefix=b""):
    for name, item in sorted(folder.items()):
        yield prefix + name, item
        if isinstance(item, dict):
            yield from walk(item, prefix + name + b"/")


def describe(item):
    if not isinstance(item, dict):
        return b"l" if isinstance(item, Link) else b"f", sha(item)
    return b"d", sha(b"".join(b"%s %s %s\0" % (*describe(item[n]), n) for n in sorted(item)))


def section(word, folder):
    body = b""
    for path, item in walk(folder):
        kind, digest = describe(item)
        size = 1 << 50 if flaw == "huge-claim" else len(item)
        if kind == b"l":
            kind += b" " + item
        elif kind == b"f":
            kind += b" %s %d" % (digest, size)
        body += b"%s\0%s\0" % (path, kind)
    return b"%s %s %d\n%s" % (word, describe(folder)[1], len(body), body)


data = {b"note": b"hello", b"tail": b"goodbye"}
root = {b"data": data, b"door": Link(sys.argv[2].encode())}
root.update(
    {
        "dots": {b"..": {b"planted": b"x"}},
        "absolute": {sys.argv[2].encode() + b"/planted": b"x"},
        "through-link": {b"door/planted": b"x"},
        "climbing-link": {b"up": Link(b"data/../../..")},
        "deep": {b"a/" * 1000 + b"a": b"x"},
        "program": {b"true": Path("/usr/bin/true").read_bytes()},
    }.get(flaw, {})
)
trees = {"program": {b"true": root.get(b"true")}, "foreign-tree": {b"x": b"x"}}
index = b"toolcell index %d\n" % (2 if flaw == "newer" else 1)
index += section(b"closure", root) + section(b"tree", trees.get(flaw, data))
if flaw == "relisted":
    index = index.replace(sha(b"hello"), sha(b"jello"))

members = [(b"index", index), (b"closure", {}), *walk(root, b"closure/")]
changed = {"altered": b"jello", "relisted": b"jello", "longer": bytes(1 << 24), "retyped": Link(b"/")}
if flaw in changed:
    members[3] = (members[3][0], changed[flaw])
elif flaw == "renamed":
    members[3] = (b"closure/../../planted", members[3][1])
elif flaw == "long-name":
    members[3] = (b"a" * (1 << 20), members[3][1])
elif flaw == "missing":
    members.pop()
elif flaw == "extra":
    members.append((b"closure/door/planted", b"x"))

plain = io.BytesIO()
with tarfile.open(fileobj=plain, mode="w", format=tarfile.GNU_FORMAT) as tar:
    for path, item in members:
        info, contents = tarfile.TarInfo(path.decode()), None
        if isinstance(item, dict):
            info.type, info.mode = tarfile.DIRTYPE, 0o755
        elif isinstance(item, Link):
            info.type, info.mode, info.linkname = tarfile.SYMTYPE, 0o777, item.decode()
        else:
            info.size, info.mode, contents = len(item), 0o444, io.BytesIO(item)
            info.mode |= 0o4000 if flaw == "setuid" else 0
        tar.addfile(info, contents)
padding = bytes(1 << 24 if flaw == "padded" else 0)
subprocess.run(["zstd", "-qfo", "forged"], input=plain.getvalue() + padding, check=True)
