"""Runs the evaluations behind docs/robustness.md, and rewrites its tables.

    python -m tests.bench.robustness --photos DIR --cifar10 DIR [--reports DIR] [--only SECTION]

A finished run's JSON is kept in --reports and used again, so delete that folder after a change.
"""

import argparse
import hashlib
import json
import re
import subprocess
import textwrap
from pathlib import Path

from tests.bench import paper_figures as papers
from tests.support.paths import PURIFY, ROOT

PAGE = ROOT / "docs" / "robustness.md"
DDN_EPSILON = 255


class Run:
    """One `purify eval`. `places` maps the paths that the page shows to the real ones."""

    def __init__(self, places, model, defenses, attacks, limit, *options):
        data = "data/photos/test" if model == "imagenet" else "data/cifar10/test"
        self.limit = limit
        self.defenses = [name for name in defenses if name.islower()]  # others are only quoted
        self.arguments = ["--config", "conf/papers.conf", "--model", model, "--data", data]
        self.arguments += ["--limit", str(limit), "--defenses", ",".join(self.defenses)]
        self.arguments += ["--attacks", attacks, *options]
        name = hashlib.sha256(self.command.encode()).hexdigest()[:16]
        path = places["reports"] / f"{name}.json"
        if not path.exists():
            real = [places.get(argument, argument) for argument in self.arguments]
            subprocess.run([PURIFY, "eval", *real, "--json", path], check=True, cwd=ROOT)
        self.report = json.loads(path.read_text())
        self.rows = {(r["defense"], r["attack"], r["epsilon"]): r for r in self.report["results"]}

    @property
    def command(self):
        pairs = zip(self.arguments[::2], self.arguments[1::2], strict=True)
        words = " ".join(["purify eval", *(f"{option}\0{value}" for option, value in pairs)])
        lines = textwrap.wrap(words, 96, subsequent_indent="    ", break_on_hyphens=False)
        return " \\\n".join(lines).replace("\0", " ")

    def row(self, defense, attack, epsilon=8):
        epsilon = {"clean": 0, "ddn": DDN_EPSILON}.get(attack, epsilon)
        return self.rows.get((defense, attack, epsilon), {})

    def accuracy(self, *trial):
        return percent(self.row(*trial))

    def worst(self, defense, epsilon=8):
        cases = {(r["defense"], r["epsilon"]): r for r in self.report["worst_case"]}
        return percent(cases.get((defense, epsilon), {}))


def percent(row, decimals=0):
    return f"{100 * row['accuracy']:.{decimals}f}" if row else "-"


def beside(ours, theirs):
    return ours if theirs is None else f"{ours} *({theirs})*"


def table(headings, rows, *runs):
    lines = ["| " + " | ".join(headings) + " |", "|---" * len(headings) + "|"]
    for name, *cells in rows:
        lines.append("| " + " | ".join([f"`{name}`" if name.islower() else name, *cells]) + " |")
    commands = "\n".join(run.command for run in runs)
    return "\n".join(lines) + (f"\n\n```sh\n{commands}\n```" if runs else "")


def served_name(defense):
    """The demo's name for a defense of conf/papers.conf."""
    return "hpd" if defense == "guided" else defense


def cifar10_tables(places):
    rows, runs = [], []
    for model, defenses in (
        ("cifar10-guided", ["hpd", "ehpd"]),
        ("cifar10", ["none", "pr", "squeeze", "jpeg", "deflection"]),
    ):
        run = Run(places, model, defenses, "clean,pgd,bpda,adaptive", 500)
        queried = Run(places, model, defenses, "square", 50)
        runs += [run, queried]
        for d in defenses:
            blind = [
                run.accuracy(d, "clean"),
                run.accuracy(d, "pgd"),
                queried.accuracy(d, "square"),
            ]
            informed = [run.accuracy(d, "bpda"), run.accuracy(d, "adaptive"), run.worst(d)]
            rows.append([d, *blind, *informed])
    rows.sort(key=lambda row: row[0] != "none")
    headings = ["Defense", "Clean", "PGD", "Square", "BPDA", "Adaptive", "Worst case"]
    yield "cifar10", table(headings, rows, *runs)

    parts = ["none", "hpd", "ehpd4", "ehpd"]
    blind = Run(places, "cifar10-guided", parts, "clean,fgsm,pgd,cw,ddn", 1000, "--epsilon", "8,16")
    trials = [("clean",), ("fgsm",), ("pgd",), ("pgd", 16), ("cw",), ("ddn",)]
    rows = []
    for d in parts:
        run, queried = runs[2:] if d == "none" else runs[:2]
        known = [
            run.accuracy(d, "bpda"),
            queried.accuracy(d, "square"),
            run.accuracy(d, "adaptive"),
        ]
        rows.append([d, *(percent(blind.row(d, *trial), 1) for trial in trials), *known])
    theirs = [beside("-", figure) for figure in papers.HILBERT_BEST]
    rows.append(["The paper's best", *theirs, "-", "-"])
    headings = ["Clean", "FGSM 8", "PGD 8", "PGD 16", "C&W 8", "DDN", "BPDA", "Square", "Adaptive"]
    yield "guided", table(["Defense", *headings], rows, blind)


def robust_tables(places):
    attacks = ["clean", "fgsm", "pgd", "cw", "square", "bpda", "adaptive"]
    runs = [
        Run(places, "cifar10-robust", ["none"], ",".join([*attacks, "bim", "ddn"]), 1000),
        Run(places, "cifar10-robust", ["none", "hpd"], ",".join(attacks), 100),
    ]
    rows = [
        [d, str(run.limit), *(run.accuracy(d, a) for a in attacks), run.worst(d)]
        for run in runs
        for d in run.defenses
    ]
    headings = ["Images", "Clean", "FGSM", "PGD", "C&W", "Square", "BPDA", "Adaptive", "Worst case"]
    yield "robust", table(["Defense", *headings], rows, *runs)


def training_tables(places):
    """Short trainings of equal length, which differ in one option."""
    choices = {
        "The encoder alone": ("--encoder-share=1", "encoder_alone = yes"),
        "With the head": ("--adaptive-share=0", ""),
        "With the head, and half the attacks adaptive": ("--adaptive-share=0.5", ""),
    }
    attacks, rows = ["clean", "fgsm", "pgd", "cw", "bpda", "adaptive"], []
    for name, (option, setting) in choices.items():
        weights, config = (places["reports"] / f"{option[2:]}.{end}" for end in ("weights", "conf"))
        classifier = "shipped:cifar10/classifier"
        if not weights.exists():
            images = places["data/cifar10/test"].parent / "train"
            options = ["--classifier", classifier, "--data", images, "--out", weights, option]
            subprocess.run(
                [PURIFY, "train", "--objective=guided", "--steps=1200", *options], check=True
            )
        model = f"classifier = {classifier}\ndefense = hpd\nguided = {weights}"
        config.write_text(
            f"[model {weights.stem.replace('=', '-')}]\n{model}\n[defense hpd]\n{setting}"
        )
        own = places | {"conf/papers.conf": config}
        run = Run(own, weights.stem.replace("=", "-"), ["hpd"], ",".join(attacks), 500)
        rows.append([name, *(run.accuracy("hpd", attack) for attack in attacks)])
    yield "training", table(["Training", "Clean", "FGSM", "PGD", "C&W", "BPDA", "Adaptive"], rows)


def hilbert_tables(places):
    def run(*arguments):
        return Run(places, "cifar10", *arguments)

    epsilons = ("--epsilon", "2,8,16")
    worst = run(
        ["none", "squeeze", "pd", "hpd", "ehpd"],
        "adaptive",
        20,
        *epsilons,
        "--restarts",
        "1",
    )
    first = run(papers.HILBERT_TABLE_1, "clean,fgsm,pgd,cw", 200, *epsilons)
    second = run(papers.HILBERT_TABLE_2, "clean,pgd", 200, *epsilons)
    third = run(papers.HILBERT_TABLES_3_4, "bpda", 100)

    def compared(run, defense, trials, theirs):
        return [beside(run.accuracy(defense, *t), f) for t, f in zip(trials, theirs, strict=True)]

    def adaptive(defense, *epsilons):
        return (
            ", ".join(worst.worst(defense, e) for e in epsilons)
            if defense in worst.defenses
            else "-"
        )

    yield (
        "hilbert-1",
        table(
            ["Defense", "Epsilon", "Clean", "FGSM", "PGD", "C&W", "Adaptive"],
            [
                [
                    d,
                    str(e),
                    *compared(
                        first, d, [(a, e) for a in ("clean", "fgsm", "pgd", "cw")], theirs[e]
                    ),
                    adaptive(d, e),
                ]
                for e in (2, 8, 16)
                for d, theirs in papers.HILBERT_TABLE_1.items()
            ],
            first,
            worst,
        ),
    )
    trials = [("clean",), ("pgd", 2), ("pgd", 8), ("pgd", 16)]
    yield (
        "hilbert-2",
        table(
            ["Defense", "Clean", "PGD 2", "PGD 8", "PGD 16", "Adaptive 2, 8, 16"],
            [
                [d, *compared(second, d, trials, theirs), adaptive(d, 2, 8, 16)]
                for d, theirs in papers.HILBERT_TABLE_2.items()
            ],
            second,
        ),
    )
    yield (
        "hilbert-3-4",
        table(
            ["Defense", "BPDA 8", "Steps to break", "Adaptive 8"],
            [
                [
                    d,
                    beside(third.accuracy(d, "bpda"), accuracy),
                    beside(f"{third.row(d, 'bpda')['steps_to_break']:.1f}", steps),
                    adaptive(d, 8),
                ]
                for d, (accuracy, steps) in papers.HILBERT_TABLES_3_4.items()
            ],
            third,
        ),
    )


def replacement_tables(places):
    attacks = papers.PR_ATTACKS
    ours = ["none", "guided", "pr"]
    figures = papers.PR_TABLE_2 | {"guided": (None, [()] * len(attacks))}
    blind = Run(places, "imagenet", ours, "clean,fgsm,bim,pgd,ddn", 250)
    informed = Run(places, "imagenet", ours[1:], "bpda,adaptive", 20)
    queried = Run(places, "imagenet", ours, "square", 6)
    rivals = [name for name in figures if name not in ours[1:]]
    others = Run(places, "imagenet", rivals, ",".join(["clean", *attacks, "adaptive"]), 60)

    def run_of(defense, attack):
        if attack == "square":
            return queried
        if defense in ours and attack not in ("bpda", "adaptive"):
            return blind
        return informed if defense in informed.defenses else others

    def row(defense, attack):
        return run_of(defense, attack).row(defense, attack)

    def success(found):
        if not found:
            return "-"
        distortion = found["mean_distortion"]
        return f"{found['success_rate']:.2f}, " + (
            "-" if distortion is None else f"{distortion:.1f}"
        )

    def kept(defense, attack):
        return f"{row(defense, attack)['accuracy'] / row('none', 'clean')['accuracy']:.2f}"

    accuracies, successes = [], []
    for d, (clean, cells) in figures.items():
        theirs = dict(zip(attacks, cells, strict=True))
        cells = [beside(percent(row(d, a)), t[0] if t else None) for a, t in theirs.items()]
        worst = [percent(row(d, "square")), percent(row(d, "adaptive"))]
        accuracies.append([served_name(d), beside(percent(row(d, "clean")), clean), *cells, *worst])
        cells = [
            beside(success(row(d, a)), f"{t[1]:.2f}, {t[2]:.1f}" if t else None)
            for a, t in theirs.items()
        ]
        successes.append([served_name(d), *cells])
    names = [attack.upper() for attack in attacks]
    runs = (blind, informed, queried, others)
    yield "pr-2", table(["Defense", "Clean", *names, "Square", "Adaptive"], accuracies, *runs)
    yield "pr-2-success", table(["Defense", *names], successes)
    shown = ["clean", *attacks[:-1], "square", "adaptive"]
    shares = [[served_name(d), *(kept(d, attack) for attack in shown)] for d in ours[1:]]
    paper = [papers.PR_TABLE_2["pr"][0], *(cell[0] for cell in papers.PR_TABLE_2["pr"][1][:-1])]
    theirs = [f"*({figure / papers.PR_TABLE_2['none'][0]:.2f})*" for figure in paper]
    shares.append(["The paper's PR", *theirs, "-", "-"])
    yield "pr-kept", table(["Defense", "Clean", *names[:-1], "Square", "Adaptive"], shares)


SECTIONS = {
    "cifar10": cifar10_tables,
    "robust": robust_tables,
    "training": training_tables,
    "hilbert": hilbert_tables,
    "pr": replacement_tables,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=Path, required=True)
    parser.add_argument("--cifar10", type=Path, required=True)
    parser.add_argument("--reports", type=Path, default=ROOT / "build" / "robustness")
    parser.add_argument("--only", choices=SECTIONS)
    args = parser.parse_args()
    places = {
        "data/photos/test": args.photos.resolve(),
        "data/cifar10/test": args.cifar10.resolve(),
        "reports": args.reports.resolve(),
    }
    for tables in [SECTIONS[args.only]] if args.only else SECTIONS.values():
        for name, text in tables(places):
            before, _, after = re.split(
                f"(?s)(?<=<!-- {name} -->)(.*?)(?=<!-- end -->)", PAGE.read_text()
            )
            PAGE.write_text(f"{before}\n{text}\n{after}")


if __name__ == "__main__":
    main()
