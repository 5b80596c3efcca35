"""Functions for reader processes to run. They must be importable there."""

import os
import sys
import time
from importlib import import_module
from pathlib import Path


def width(slide, tick):
    print("A library may print.")
    return slide.plane.width


def pid(slide, tick):
    return os.getpid()


def standard_input(slide, tick):
    return os.read(0, 1), os.path.samestat(os.fstat(0), Path(os.devnull).stat())


def crash(slide, tick):
    os._exit(7)


def hang(slide, tick):
    tick()
    time.sleep(600)


def modules(slide, tick):
    for name in ("embedding.reading", "tiling.on_slide", "tiling.layout"):
        import_module(f"wsimil.{name}")
    return set(sys.modules)
