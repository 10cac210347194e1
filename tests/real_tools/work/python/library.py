"""Uses the parts of the standard library that need libraries, data or processes."""

import bz2
import ctypes
import datetime
import hashlib
import lzma
import multiprocessing
import os
import sqlite3
import ssl
import subprocess
import sys
import sysconfig
import urllib.error
import urllib.request
import uuid
import zlib
import zoneinfo
from pathlib import Path
from xml.etree import ElementTree


def use_ssl():
    authorities = ssl.create_default_context().get_ca_certs()
    print("public CAs:", len(authorities) > 50)
    Path("note").write_text("served")
    address = os.environ["HTTPS"] + "/note"
    try:
        urllib.request.urlopen(address)
    except urllib.error.URLError as error:
        assert isinstance(error.reason, ssl.SSLCertVerificationError), error
        print("an unknown CA: refused")
    context = ssl.create_default_context(cafile=os.environ["CA"])
    print("https:", urllib.request.urlopen(address, context=context).read().decode())


def use_sqlite3():
    with sqlite3.connect("numbers.db") as database:
        database.execute("create table numbers (n)")
        database.executemany("insert into numbers values (?)", [(n,) for n in range(10)])
        print("sqlite3:", *database.execute("select sum(n) from numbers").fetchone())


def use_ctypes():
    libc = ctypes.CDLL("libc.so.6")
    pointer = ctypes.POINTER(ctypes.c_int)
    # A callback needs executable memory from libffi.
    order = ctypes.CFUNCTYPE(ctypes.c_int, pointer, pointer)(lambda a, b: a[0] - b[0])
    numbers = (ctypes.c_int * 3)(3, 1, 2)
    libc.qsort(numbers, len(numbers), ctypes.sizeof(ctypes.c_int), order)
    print("ctypes:", libc.strlen(b"hello"), list(numbers))


def use_processes():
    for method in multiprocessing.get_all_start_methods():
        with multiprocessing.get_context(method).Pool(2) as pool:
            print(f"{method}:", pool.map(abs, [-1, -2, -3]))
    print(subprocess.check_output([sys.executable, "-c", "print('grüße')"], text=True))


def use_data():
    tokyo = datetime.datetime.fromtimestamp(0, zoneinfo.ZoneInfo("Asia/Tokyo"))
    print("zoneinfo:", tokyo.strftime("%H %Z"))
    for codec in (bz2, lzma, zlib):
        print(hashlib.sha256(codec.compress("あ".encode("shift_jis"))).hexdigest())
    print(ElementTree.fromstring("<a b='c'/>").attrib, uuid.uuid5(uuid.NAMESPACE_DNS, "a"))
    print(sys.version, sys.prefix, sysconfig.get_config_var("SOABI"))


if __name__ == "__main__":
    use_ssl()
    use_sqlite3()
    use_ctypes()
    use_processes()
    use_data()
