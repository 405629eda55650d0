"""One module for each wire format. Every test runs for each module that is found here."""

from importlib import import_module
from pkgutil import iter_modules

from conversation import Format

FORMATS: list[Format] = [
    import_module(f"{__name__}.{module.name}").FORMAT for module in iter_modules(__path__)
]
