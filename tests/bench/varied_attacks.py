"""Prints each defense's accuracy under varied attacks on the bare classifier, and its worst case.

    python -m tests.bench.varied_attacks --photos DIR --cifar10 DIR --work DIR

PyTorch makes the attacks, on the 8-bit grid, and `purify classify` scores the saved files with
conf/demo.conf. The files are cached in --work, so delete that directory after changing an attack.
"""

import argparse
import csv
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch.nn import functional

from tests.reference import oracle_resnet
from tests.support.datasets import load_cifar10, load_pixels
from tests.support.paths import ROOT, WEIGHTS
from tests.support.programs import classify, purify

EPSILON = 8
DEFENSES = ["none", "pr", "hpd", "ehpd", "jpeg", "deflection"]


@dataclass(frozen=True)
class Attack:
    """Sign steps on the log-odds of the true class, from the clean image."""

    step_count: int = 20
    step_size: int = 1
    shared_channels: bool = False  # one perturbation for R, G and B
    smoothed: bool = False  # a Gaussian blur of the gradient
    momentum: bool = False
    input_diversity: bool = False  # a random rescaling and shift before each gradient


# A column's attack, and the quality of the 4:2:0 JPEG that it is saved as, or None for a PNG.
COLUMNS = {
    "Clean": (Attack(step_count=0), None),
    "FGSM": (Attack(step_count=1, step_size=EPSILON), None),
    "BIM": (Attack(), None),
    "Shared channels": (Attack(shared_channels=True), None),
    "Smoothed": (Attack(smoothed=True), None),
    "BIM, JPEG 95": (Attack(), 95),
    "Smoothed, JPEG 85": (Attack(smoothed=True), 85),
    "Combined": (Attack(smoothed=True, momentum=True, input_diversity=True), None),
}
# To save time, each runs only on the images that a defense has classified correctly so far.
LONG_ATTACKS = [
    Attack(step_count=50, step_size=2, smoothed=True, momentum=True, input_diversity=True),
    Attack(step_count=50, step_size=2, shared_channels=True, momentum=True),
]
LONG_ATTACK_DEFENSES = ["pr", "hpd"]


def load_classifier(directory):
    """Return a function from pixel values [batch, 3, height, width] to logits."""
    weights, mean, std = oracle_resnet.load_checkpoint(directory)
    weights = oracle_resnet.folded(weights)
    mean, std = (255 * torch.tensor(values).view(1, 3, 1, 1) for values in (mean, std))
    return lambda pixels: oracle_resnet.forward(
        weights, ((pixels - mean) / std).contiguous(memory_format=torch.channels_last)
    )


def blur_gradient(gradient):
    sigma = 1.5 if gradient.shape[-1] > 64 else 0.8
    radius = round(3 * sigma)
    taps = torch.exp(-0.5 * (torch.arange(-radius, radius + 1) / sigma) ** 2)
    kernel = torch.outer(taps, taps).expand(3, 1, -1, -1)
    return functional.conv2d(gradient, kernel, padding=radius, groups=3)


def rescale_randomly(images, generator):
    side = images.shape[-1]
    margin = int(generator.integers(side // 8 + 1))
    left, top = generator.integers(margin + 1, size=2).tolist()
    smaller = functional.interpolate(images, size=side - margin, mode="bilinear")
    return functional.pad(smaller, (left, margin - left, top, margin - top), value=128)


def run_attack(attack, classifier, samples, generator):
    """Return the attacked pixels of each (pixels, label) pair. Every iterate is an 8-bit image."""
    clean = torch.tensor(np.stack([pixels for pixels, _ in samples])).permute(0, 3, 1, 2).float()
    labels = torch.tensor([label for _, label in samples])
    lower, upper = (clean - EPSILON).clamp(min=0), (clean + EPSILON).clamp(max=255)
    images, direction = clean.clone(), 0
    for _ in range(attack.step_count):
        images.requires_grad_()
        inputs = rescale_randomly(images, generator) if attack.input_diversity else images
        logits = classifier(inputs)
        is_label = functional.one_hot(labels, logits.shape[1]).bool()
        loss = logits.masked_fill(is_label, -torch.inf).logsumexp(1) - logits[is_label]
        (gradient,) = torch.autograd.grad(loss.sum(), images)
        if attack.smoothed:
            gradient = blur_gradient(gradient)
        if attack.shared_channels:
            gradient = gradient.sum(1, keepdim=True)
        direction = attack.momentum * direction + functional.normalize(gradient, p=1, dim=(1, 2, 3))
        images = (images.detach() + attack.step_size * direction.sign()).clamp(lower, upper)
    return images.permute(0, 2, 3, 1).byte().numpy()


def write_attacked_images(directory, classifier, samples, batch_size):
    """Return each column's files, in the order of `samples`: (pixels, label) pairs."""
    files = {}
    for column, (_, quality) in COLUMNS.items():
        (directory / column).mkdir(parents=True, exist_ok=True)
        suffix = "jpg" if quality else "png"
        files[column] = [directory / column / f"{i}.{suffix}" for i in range(len(samples))]
    for start in range(0, len(samples), batch_size):
        batch = slice(start, start + batch_size)
        if all(path.exists() for paths in files.values() for path in paths[batch]):
            continue
        generator, attacked = np.random.default_rng(start), {}
        for column, (attack, quality) in COLUMNS.items():
            if attack not in attacked:
                attacked[attack] = run_attack(attack, classifier, samples[batch], generator)
            options = {"quality": quality, "subsampling": "4:2:0"} if quality else {}
            for path, image in zip(files[column][batch], attacked[attack], strict=True):
                Image.fromarray(image).save(path, **options)
    return files


def run_long_attacks(directory, classifier, options, samples, batch_size):
    """Return the samples that `purify classify OPTIONS` gets right under all of LONG_ATTACKS."""
    directory.mkdir(exist_ok=True)
    for attack in LONG_ATTACKS:
        paths = [directory / f"{i}.png" for i in range(len(samples))]
        for start in range(0, len(samples), batch_size):
            batch = slice(start, start + batch_size)
            images = run_attack(attack, classifier, samples[batch], np.random.default_rng(start))
            for path, image in zip(paths[batch], images, strict=True):
                Image.fromarray(image).save(path)
        samples = [samples[i] for i in np.flatnonzero(check_predictions(options, paths, samples))]
    return samples


def check_predictions(options, paths, samples):
    """Return whether `purify classify OPTIONS` gives each file the label of its sample."""
    rows = classify(ROOT / "conf" / "demo.conf", *options, *paths) if paths else []
    return np.equal([row["prediction"]["index"] for row in rows], [label for _, label in samples])


def check_columns(options, files, samples):
    """Return which samples are classified correctly in each column, and in the worst cases."""
    is_correct = {
        column: check_predictions(options, paths, samples) for column, paths in files.items()
    }
    # JPEG compression moves pixel values by more than epsilon.
    lossless = [column for column, (_, quality) in COLUMNS.items() if quality is None]
    for name, columns in {"Worst case, PNG": lossless, "Worst case, all": COLUMNS}.items():
        is_correct[name] = np.all([is_correct[column] for column in columns], axis=0)
    return is_correct


def load_photos(directory, count):
    """Return `count` evenly spaced rows of labels.csv. The images must be 224x224."""
    rows = list(csv.DictReader((directory / "labels.csv").read_text().splitlines()))
    rows = [rows[i * len(rows) // count] for i in range(count)]
    return [(load_pixels(directory / row["file"]), int(row["label"])) for row in rows]


def print_table(model, classifier_directory, samples, batch_size, work_directory):
    classifier = load_classifier(classifier_directory)
    directory = work_directory / f"{model}-{len(samples)}"
    files = write_attacked_images(directory, classifier, samples, batch_size)
    print(f"\n{model}, {len(samples)} images, epsilon {EPSILON}\n")
    print(
        "| Defense |",
        " | ".join(COLUMNS),
        "| Worst case, PNG | Worst case, all | With the long attacks |",
    )
    print("|---" * (len(COLUMNS) + 4) + "|")
    for defense in DEFENSES:
        options = ["--model", model, "--defense", defense]
        is_correct = check_columns(options, files, samples)
        cells = [f"{100 * values.mean():.1f}" for values in is_correct.values()]
        if defense in LONG_ATTACK_DEFENSES:
            remaining = [samples[i] for i in np.flatnonzero(is_correct["Worst case, all"])]
            remaining = run_long_attacks(
                directory / "Long", classifier, options, remaining, batch_size
            )
            cells.append(f"{100 * len(remaining) / len(samples):.1f}")
        else:
            cells.append("-")
        print(f"| `{defense}` | {' | '.join(cells)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=Path, help="labelled ImageNet images of 224x224")
    parser.add_argument("--cifar10", type=Path, help="CIFAR-10's test images, by class")
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--photo-count", type=int, default=200)
    parser.add_argument("--cifar10-count", type=int, default=1000)
    args = parser.parse_args()
    if args.cifar10:
        samples = load_cifar10(args.cifar10, args.cifar10_count)
        print_table("cifar10", WEIGHTS / "cifar10" / "classifier", samples, 50, args.work)
    if args.photos:
        directory = Path(purify("pull", "microsoft/resnet-50").stdout.decode().strip())
        print_table("imagenet", directory, load_photos(args.photos, args.photo_count), 4, args.work)


if __name__ == "__main__":
    main()
