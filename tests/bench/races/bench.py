"""What the races share: inputs, exported models, timing and the table's rows."""

import json
import os
import subprocess
import time
from contextlib import contextmanager

import numpy as np
import threadpoolctl

from tests.bench.races import exports
from tests.bench.races.peer_defenses import frame
from tests.support import pictures
from tests.support.paths import PURIFY

ROUNDS = 3
CORES = sorted(os.sched_getaffinity(0))[:2]


@contextmanager
def on_cores(count):
    """For this process's libraries, and for the programs that it starts."""
    os.sched_setaffinity(0, CORES[-count:])
    with threadpoolctl.threadpool_limits(count):
        yield
    os.sched_setaffinity(0, CORES)


def time_each(work, inputs):
    times = []
    for item in inputs:
        started = time.perf_counter()
        work(item)
        times.append(1000 * (time.perf_counter() - started))
    return times


def take_turns(runners):
    """Each returns a time for each image. A figure is the median of an image's best round."""
    with on_cores(1):
        rounds = [{name: run() for name, run in runners.items()} for _ in range(ROUNDS)]
    medians = {name: np.median(np.min([r[name] for r in rounds], axis=0)) for name in runners}
    print(", ".join(f"{name}: {median:.2f} ms" for name, median in medians.items()), flush=True)
    return medians


class Bench:
    def __init__(self, args):
        self.args, self.work, self.rows = args, args.work.resolve(), []
        self.work.mkdir(parents=True, exist_ok=True)
        self.photos = sorted(args.photos.glob("*.jpg"))[-args.images :]
        self.images = [frame(photo) for photo in self.photos]
        self.files = [pictures.save(self.work / f"{i}.png", a) for i, a in enumerate(self.images)]
        exports.export_all(self.work, self.images)
        with on_cores(1):
            matrix = np.ones((1536, 1536), "f4")
            self.peak = 1536**3 / min(time_each(lambda m: m @ m, [matrix] * 5))
        print(f"a core's peak in fp32, by BLAS: {self.peak / 1e6:.0f} G multiply-adds a second")

    def config(self, classifier=exports.CLASSIFIER, **settings):
        path = self.work / "bench.conf"
        lines = "".join(f"{key} = {value}\n" for key, value in settings.items())
        path.write_text(f"[model m]\nclassifier = {classifier}\n{lines}")
        return path

    def ours(self, stage, files=None, **settings):
        command = [PURIFY, "classify", "--config", self.config(**settings), *(files or self.files)]
        lines = subprocess.check_output(command).splitlines()
        return [json.loads(line)["timing_ms"][stage] for line in lines]

    def note(self, work, ours, beside, theirs, unit="ms", more=""):
        """A rate is better high, and any other figure low."""
        ratio = ours / theirs if unit == "/s" else theirs / ours
        ours, theirs = (f"{x:,.0f}" if x >= 100 else f"{x:.3g}" for x in (ours, theirs))
        space = "" if unit == "/s" else " "
        cells = [
            work,
            f"{ours}{space}{unit}{more}",
            beside,
            f"{theirs}{space}{unit}",
            f"{ratio:.2f}x",
        ]
        self.rows.append(f"| {' | '.join(cells)} |")
        print(self.rows[-1], flush=True)
