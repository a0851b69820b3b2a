"""Times purifyd beside the quickest outside parts, in one run, and prints the table.

    python -m tests.bench.speed JPEG_FOLDER --cifar10 FOLDER [--only RACE,...] [--plot FILE.svg]

Both sides get the same cores and the same inputs. Where a peer has settings, each is tried and the
best counts. Exported models are kept in --work.
"""

import argparse
import os
from pathlib import Path

os.environ.pop("OPENBLAS_CORETYPE", None)  # it would hold the peers to older kernels
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

from tests.bench.races import learning, parts, serving
from tests.bench.races.bench import Bench
from tests.support.paths import BUILD

RACES = {
    "serving": serving.race,
    "classifier": parts.race_classifier,
    "pr": parts.race_patch_replacement,
    "hpd": parts.race_hilbert,
    "fit": learning.race_fit,
    "likelihood": learning.race_likelihood,
    "guided": learning.race_guided,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--cifar10", type=Path, required=True)
    parser.add_argument("--images", type=int, default=24)
    parser.add_argument("--seconds", type=float, default=5, help="of load, for each rate")
    parser.add_argument("--only", default=",".join(RACES))
    parser.add_argument("--plot", type=Path)
    parser.add_argument("--work", type=Path, default=BUILD / "bench")
    args = parser.parse_args()
    bench = Bench(args)
    for name in args.only.split(","):
        RACES[name](bench)
    print("\n| Work | purifyd | Beside | Theirs | Ratio |\n|---|---|---|---|---|")
    print("\n".join(bench.rows))


if __name__ == "__main__":
    main()
