"""Where the tests and benchmarks find the programs and the optional data."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("PURIFYD_BUILD", ROOT / "build")).resolve()
PURIFY = BUILD / "purify"
PURIFYD = BUILD / "purifyd"
PROBE = BUILD / "tests" / "probe"
MESON = ROOT / "build-toolchain" / "bin" / "meson"
WEIGHTS = ROOT / "model" / "weights"
DATA = Path(os.environ.get("PURIFYD_DATA", ROOT.parent / "shared" / "data")).resolve()
