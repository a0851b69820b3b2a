"""Our gradients and attacks beside PyTorch, foolbox, torchattacks and ART.

    python -m tests.bench.attacks --photos DIR --cifar10 DIR [--only gradients|strength|speed]

Peers get the images that `purify eval` drew, and the classifier at its quickest: frozen, channels
last, with batch normalisation folded. Their results are not rounded to 8 bits.
"""

import argparse
import json
import os
import tempfile
import time
import warnings
from pathlib import Path

import foolbox
import numpy as np
import torch
import torchattacks
from art.attacks import evasion
from art.defences.preprocessor import FeatureSqueezing
from art.estimators.classification import PyTorchClassifier

from tests.reference import oracle_resnet
from tests.support import pictures
from tests.support.paths import DATA, ROOT, WEIGHTS
from tests.support.programs import probe, purify, write_config

CIFAR = WEIGHTS / "cifar10" / "classifier"
SOURCE = DATA / "classifiers" / "cifar10-resnet20"


class Peer(torch.nn.Module):
    """Takes levels scaled to 0..1."""

    def __init__(self, folder):
        super().__init__()
        weights, mean, std = oracle_resnet.load_checkpoint(folder)
        self.weights = oracle_resnet.folded(weights)
        self.mean, self.std = (torch.tensor(values).view(3, 1, 1) for values in (mean, std))
        self.unused = torch.nn.Parameter(torch.zeros(1))  # the peers ask a parameter for its device
        self.classes = len(weights["fc.bias"])
        self.eval()

    def forward(self, x):
        x = ((x - self.mean) / self.std).contiguous(memory_format=torch.channels_last)
        return oracle_resnet.forward(self.weights, x)

    def for_foolbox(self):
        return foolbox.PyTorchModel(self, (0, 1))

    def for_art(self, x, **options):
        loss = torch.nn.CrossEntropyLoss()
        return PyTorchClassifier(
            self, loss, x.shape[1:], self.classes, clip_values=(0, 1), **options
        )


def evaluate(model, data, limit, *options):
    arguments = ["--config", ROOT / "conf" / "demo.conf", "--model", model, "--data", data]
    return json.loads(purify("eval", *arguments, "--limit", limit, *options, "--json", "-").stdout)


def drawn_images(folder, data, report):
    framed = probe("frame", folder, *(data / sample["file"] for sample in report["samples"]))
    pixels = np.stack([framed[str(i)] for i in range(len(framed))])
    labels = torch.tensor([sample["label"] for sample in report["samples"]])
    return pixels, torch.from_numpy(pixels).permute(0, 3, 1, 2).contiguous() / 255, labels


def in_batches(attack, x, y, size=50):
    pairs = zip(x.split(size), y.split(size), strict=True)
    return torch.cat([torch.as_tensor(attack(*pair)).detach().float() for pair in pairs])


def compare_gradients(model, folder, data, limit):
    report = evaluate(model, data, limit, "--attacks", "clean")
    pixels, _, labels = drawn_images(folder, data, report)
    pairs = list(zip(pixels, labels.tolist(), strict=True))
    expected = [oracle_resnet.input_gradient(folder, *pair) for pair in pairs]
    for precision in ("fp32", report["precision"]):
        errors, signs = [], []
        for (image, label), theirs in zip(pairs, expected, strict=True):
            with tempfile.TemporaryDirectory() as name:
                config = write_config(Path(name), folder, precision=precision)
                file = pictures.save(Path(name) / "in.png", image)
                ours = probe("attack", config, file, label)["gradient"]
            errors.append(np.linalg.norm(ours - theirs) / np.linalg.norm(theirs))
            signs.append(np.mean(np.sign(ours) == np.sign(theirs)))
        print(
            f"{model}, {precision}, {limit} images: relative error {np.median(errors):.1e} median, "
            f"{max(errors):.1e} at most; {np.mean(signs):.2%} of signs agree",
            flush=True,
        )


def peer_attacks(peer, x, epsilon):
    """Map (defense, our attack) to the peer's name and its function from images and labels."""
    bound, level, steps = epsilon / 255, 1 / 255, -(-5 * epsilon // 4)
    squeezed = peer.for_art(x, preprocessing_defences=FeatureSqueezing((0, 1), bit_depth=5))
    bpda = evasion.BasicIterativeMethod(
        squeezed, bound, level / 2, 20, batch_size=50, verbose=False
    )
    # In tanh space, a rate of 0.01 is 1.275 levels at mid-grey. `generate` would seek a bound.
    cw = evasion.CarliniLInfMethod(peer.for_art(x), learning_rate=0.01, max_iter=100, verbose=False)

    def cw_at_bound(images, labels):
        pairs = zip(images.numpy()[:, None], np.eye(10)[labels][:, None], strict=True)
        found = [cw._generate_single(*pair, 0, 1, const=100, tau=bound) for pair in pairs]
        return torch.from_numpy(np.concatenate(found)).clamp(images - bound, images + bound)

    def by_foolbox(attack):
        return lambda *batch: attack(peer.for_foolbox(), *batch, epsilons=bound)[1]

    attacks = {
        ("none", "fgsm"): ("foolbox", by_foolbox(foolbox.attacks.FGSM())),
        ("none", "bim"): ("torchattacks", torchattacks.BIM(peer, bound, level, steps)),
        ("none", "pgd"): (
            "foolbox",
            by_foolbox(foolbox.attacks.PGD(abs_stepsize=level, steps=steps)),
        ),
        ("none", "transfer"): ("torchattacks", torchattacks.PGD(Peer(SOURCE), bound, level, steps)),
    }
    slow = {
        ("none", "cw"): ("ART", cw_at_bound),
        ("none", "square"): ("torchattacks", torchattacks.Square(peer, eps=bound, n_queries=1000)),
        ("bit-depth", "bpda"): ("ART", lambda a, b: bpda.generate(a.numpy(), b.numpy())),
    }
    return attacks | (slow if epsilon == 8 else {})


def compare_strength(data, limit):
    peer, rows = Peer(CIFAR), {}
    for options in (
        ["none", "--attacks", "fgsm,bim,pgd,ddn,transfer", "--epsilon", "2,8", "--source", SOURCE],
        ["none", "--attacks", "cw,square"],
        ["bit-depth", "--attacks", "bpda"],
    ):
        report = evaluate("cifar10", data, limit, "--defenses", *options)
        rows |= {(r["defense"], r["attack"], r["epsilon"]): r for r in report["results"]}
    _, x, y = drawn_images(CIFAR, data, report)

    def right(images):
        return in_batches(lambda batch, _: peer(batch).argmax(1), images, y) == y

    for epsilon in (2, 8):
        for (defense, attack), (name, run) in peer_attacks(peer, x, epsilon).items():
            torch.manual_seed(0)
            attacked = in_batches(run, x, y)
            judged = attacked if defense == "none" else (attacked * 31).round() / 31
            ours, theirs = rows[defense, attack, epsilon]["accuracy"], right(judged).float().mean()
            print(
                f"{attack} {epsilon}, {defense}: ours {ours:.1%}, {name} {theirs:.1%}", flush=True
            )

    ddn = foolbox.attacks.DDNAttack(steps=20)
    attacked = in_batches(lambda *batch: ddn(peer.for_foolbox(), *batch, epsilons=None)[0], x, y)
    distortion = (attacked - x).flatten(1).norm(dim=1)[right(x) & ~right(attacked)].mean()
    ours = rows["none", "ddn", 255]
    print(
        f"ddn: ours {ours['accuracy']:.1%} at distortion {ours['mean_distortion']:.3f}, "
        f"foolbox {right(attacked).float().mean():.1%} at {distortion:.3f}"
    )


def seconds(work, *arguments):
    started = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - started


def peer_pgds(peer, x, steps):
    bound, level = 8 / 255, 1 / 255
    foolbox_pgd = foolbox.attacks.PGD(abs_stepsize=level, steps=steps)
    art_pgd = evasion.ProjectedGradientDescentPyTorch(
        peer.for_art(x),
        np.inf,
        bound,
        level,
        max_iter=steps,
        num_random_init=1,
        batch_size=len(x),
        verbose=False,
    )
    return {
        "foolbox": lambda a, b: foolbox_pgd.run(peer.for_foolbox(), a, b, epsilon=bound),
        "torchattacks": torchattacks.PGD(peer, bound, level, steps),
        "ART": lambda a, b: art_pgd.generate(a.numpy(), b.numpy()),
    }


def compare_speed(model, folder, data, limit, steps, batches):
    """Ours is the whole command: loading, decoding, the attack, and judging before and after."""
    report = evaluate(model, data, limit, "--attacks", "clean")
    _, x, y = drawn_images(folder, data, report)
    peer, trial = Peer(folder), max(batches)
    warm = peer_pgds(peer, x, 1)["torchattacks"]
    costs = {
        size: min(seconds(in_batches, warm, x[:trial], y[:trial], size) for _ in range(2))
        for size in batches
    }
    batch = min(costs, key=costs.get)
    ours = seconds(
        evaluate, model, data, limit, "--defenses", "none", "--attacks", "pgd", "--steps", steps
    )
    print(
        f"{model}, PGD 8, {steps} steps, {limit} images: ours ({report['precision']}) {ours:.2f} s"
    )
    for name, attack in peer_pgds(peer, x, steps).items():
        theirs = seconds(in_batches, attack, x, y, batch)
        print(f"  {name}, batches of {batch}: {theirs:.2f} s, {theirs / ours:.2f}x", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=Path, required=True)
    parser.add_argument("--cifar10", type=Path, required=True)
    parser.add_argument("--only", choices=["gradients", "strength", "speed"])
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    resnet50 = Path(purify("pull", "microsoft/resnet-50").stdout.decode().strip())
    if args.only in (None, "gradients"):
        compare_gradients("cifar10", CIFAR, args.cifar10, 50)
        compare_gradients("imagenet", resnet50, args.photos, 5)
    if args.only in (None, "strength"):
        compare_strength(args.cifar10, 500)
    if args.only in (None, "speed"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
        os.environ["OMP_NUM_THREADS"] = "1"
        torch.set_num_threads(1)
        compare_speed("cifar10", CIFAR, args.cifar10, 500, 10, [10, 25, 50, 100])
        compare_speed("imagenet", resnet50, args.photos, 6, 20, [1, 2, 3, 6])


if __name__ == "__main__":
    main()
