"""How much the shipped purifiers protect two ONNX classifiers that they never saw.

    python -m tests.bench.transfer --photos DIR --cifar10 DIR --vgg DIR --work DIR

purifyd has no gradients of an ONNX classifier, so PyTorch makes the attacks that need them, on the
8-bit grid, and `purify eval` judges those images. They are kept in --work for the next run.
"""

import argparse
import csv
import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import torch
import transformers
from huggingface_hub import snapshot_download
from PIL import Image
from safetensors.torch import load_file

from tests.reference.oracle_pixelcnn import PixelCnn
from tests.support.datasets import load_cifar10
from tests.support.paths import PURIFY, WEIGHTS
from tools.recipes import train_cifar10_classifier as recipe

EPSILON = 8
CONFIG = """
[model vgg]
classifier = {vgg}/model.onnx
defense = hpd
guided = shipped:cifar10/guided.pixelcnn.safetensors
codebooks = shipped:cifar10/image.codebook.safetensors
pixelcnn = shipped:cifar10/likelihood.pixelcnn.safetensors

[defense vgg/hpd-likelihood]
method = hpd
pixelcnn = shipped:cifar10/likelihood.pixelcnn.safetensors

[model vit]
classifier = vit/model.onnx
defense = hpd
guided = shipped:imagenet/guided.pixelcnn.safetensors
codebooks = shipped:imagenet/colour.codebook.safetensors

[defense vit/hpd]
gain = 2

[defense vit/pr]
strategy = linear
strength = 2
"""


def open_vit(folder):
    """The classifier as a function of levels[1, 3, height, width]. Also exports it."""
    source = snapshot_download("google/vit-base-patch16-224", allow_patterns=["*.json", "*.safet*"])
    model = transformers.ViTForImageClassification.from_pretrained(source).requires_grad_(False)
    if not folder.exists():
        folder.mkdir(parents=True)
        for name in ("config.json", "preprocessor_config.json"):
            shutil.copyfile(Path(source) / name, folder / name)
        torch.onnx.export(model, (torch.zeros(1, 3, 224, 224),), folder / "model.onnx")
    return lambda levels: model(levels / 127.5 - 1).logits


def open_vgg(folder):
    weights = load_file(folder / "model.safetensors")
    widths = [len(weights[k]) for k in sorted(weights, key=lambda k: int(k.split(".")[0]))
              if weights[k].ndim == 4]  # fmt: skip
    model = recipe.Vgg(widths, 10).eval().requires_grad_(False)
    model.load_state_dict(weights)
    mean, std = (torch.tensor(values).view(1, 3, 1, 1) for values in (recipe.MEAN, recipe.STD))
    return lambda levels: model((levels / 255 - mean) / std)


def behind_encoder(classifier, weights, gain):
    """The encoder's correction stands in for the whole purifier, whose head adds little."""
    net = PixelCnn(WEIGHTS / weights / "guided.pixelcnn.safetensors", torch.float32)

    def defended(levels):
        correction = 8 * net.guide(levels[0].permute(1, 2, 0))[..., :3].permute(2, 0, 1)
        return classifier((levels + (gain * correction).clamp(-16, 16)).clamp(0, 255))

    return defended


def forge(classifier, pixels, label, steps, size):
    clean = torch.tensor(pixels).permute(2, 0, 1)[None].float()
    start = torch.randint_like(clean, -EPSILON, EPSILON + 1) if steps > 1 else 0
    image = (clean + start).clamp(0, 255)
    for _ in range(steps):
        logits = classifier(image.requires_grad_())[0]
        others = torch.cat([logits[:label], logits[label + 1 :]])
        (gradient,) = torch.autograd.grad(others.logsumexp(0) - logits[label], image)
        moved = image.detach() + size * gradient.sign()
        image = moved.clamp(clean - EPSILON, clean + EPSILON).clamp(0, 255)
    return image[0].permute(1, 2, 0).byte().numpy()


def write_folder(folder, classifier, samples, steps, size):
    if not (folder / "labels.csv").exists():
        folder.mkdir(parents=True, exist_ok=True)
        torch.manual_seed(0)
        for i, (pixels, label) in enumerate(samples):
            Image.fromarray(forge(classifier, pixels, label, steps, size)).save(folder / f"{i}.png")
        rows = "".join(f"{i}.png,{label}\n" for i, (_, label) in enumerate(samples))
        (folder / "labels.csv").write_text("file,label\n" + rows)
    return folder


def photo_samples(folder, count):
    rows = list(csv.DictReader((folder / "labels.csv").open()))[:count]
    images = (Image.open(folder / row["file"]).convert("RGB") for row in rows)
    resized = (np.asarray(image.resize((224, 224), Image.BILINEAR)) for image in images)
    return list(zip(resized, (int(row["label"]) for row in rows), strict=True))


def report(work, model, data, name, *options):
    command = [PURIFY, "eval", "--config", work / "transfer.conf", "--model", model, "--data", data]
    command += ["--defenses", "none,hpd,pr", "--json", "-", *(options or ["--attacks", "clean"])]
    rows = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)["results"]
    for trial in dict.fromkeys((row["attack"], row["epsilon"]) for row in rows):
        group = [row for row in rows if (row["attack"], row["epsilon"]) == trial]
        figures = ", ".join(f"{row['defense']} {row['accuracy']:.1%}" for row in group)
        print(f"{model}, {name} {trial}, {rows[0]['images']} images: {figures}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("photos", "cifar10", "vgg", "work"):
        parser.add_argument(f"--{name}", type=Path, required=True)
    parser.add_argument("--only", choices=["vit", "vgg"])
    args = parser.parse_args()
    for model in [args.only] if args.only else ["vgg", "vit"]:
        if model == "vgg":
            classifier, samples = open_vgg(args.vgg), load_cifar10(args.cifar10, 1000)
            source, defended = (
                "shipped:cifar10/classifier",
                behind_encoder(classifier, "cifar10", 1),
            )
        else:
            classifier, samples = open_vit(args.work / "vit"), photo_samples(args.photos, 60)
            source, defended = "microsoft/resnet-50", behind_encoder(classifier, "imagenet", 2)
        attacks = {
            "clean": (classifier, samples, 0, 0),
            "fgsm": (classifier, samples, 1, EPSILON),
            "pgd": (classifier, samples, 10, 2),
            "adaptive": (defended, samples[: len(samples) // 5], 20, 2),
        }
        folders = {n: write_folder(args.work / f"{model}-{n}", *a) for n, a in attacks.items()}
        (args.work / "transfer.conf").write_text(CONFIG.format(vgg=args.vgg.resolve()))
        for name, folder in folders.items():
            report(args.work, model, folder, name)
        options = ["--attacks", "transfer", "--source", source]
        report(args.work, model, folders["clean"], "transfer", *options)
        if model == "vgg":
            report(args.work, model, folders["clean"], "square", "--attacks=square", "--limit=50")
            options = ["--defenses=none,pd,hpd-likelihood,hpd", "--epsilon=8,16", "--limit=500"]
            options += ["--attacks=clean,transfer-fgsm,transfer", "--source", source]
            report(args.work, model, folders["clean"], "the Hilbert paper's table 5", *options)


if __name__ == "__main__":
    main()
