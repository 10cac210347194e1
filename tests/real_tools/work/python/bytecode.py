"""Reports the modules that an import has to compile, and those whose bytecode is wrong."""

import sys

NAMES = ["argparse", "asyncio", "email.parser", "json", "logging", "sqlite3", "ssl", "subprocess", "unittest"]

compiled = []
sys.addaudithook(lambda event, args: event == "compile" and compiled.append(args[1]))

for name in NAMES:
    __import__(name)

print("compiled on import:", [name for name in compiled if name.endswith(".py")])

from importlib.machinery import SourceFileLoader

specs = [getattr(module, "__spec__", None) for module in list(sys.modules.values())]
loaders = [spec.loader for spec in specs if spec and isinstance(spec.loader, SourceFileLoader)]
assert len(loaders) > 50, loaders


def is_wrong(loader):
    fresh = loader.source_to_code(loader.get_data(loader.path), loader.path)
    return loader.get_code(loader.name) != fresh


print("unlike their source:", [loader.name for loader in loaders if is_wrong(loader)])
