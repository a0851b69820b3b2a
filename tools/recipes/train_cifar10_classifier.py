"""Train a CIFAR-10 classifier: a narrow ResNet in timm's names or, with --vgg, a VGG in ONNX.

    python train_cifar10_classifier.py TRAIN_DIR OUT_DIR --checkpoint FILE [--epsilon LEVELS]

TRAIN_DIR has one folder of 32x32 images for each class. Convolutions learn with
orthogonalised momentum (Muon), which needs about a third of SGD's epochs. With
--epsilon, the training is adversarial. Without --float32, it is in bfloat16, which is very
slow on a CPU that lacks it.
"""

import argparse
import json
import time
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn import functional

MEAN = (0.4914, 0.4822, 0.4465)
STD = (0.247, 0.243, 0.262)
SHIFT = 2


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.downsample = nn.Sequential()
        if stride > 1:
            self.downsample.append(nn.Conv2d(inputs, outputs, 1, stride, bias=False))
            self.downsample.append(nn.BatchNorm2d(outputs))

    def forward(self, x: Tensor) -> Tensor:
        y = self.bn1(self.conv1(x)).relu()
        out: Tensor = self.bn2(self.conv2(y)) + self.downsample(x)
        return out.relu()


class ResNet(nn.Module):
    """One block for each width. A wider block starts a stage, at half the size."""

    def __init__(self, widths: list[int], classes: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(3, widths[0], 3, 1, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(widths[0])
        self.stages = [nn.Sequential()]
        for inputs, outputs in pairwise([widths[0], *widths]):
            if outputs != inputs:
                self.stages.append(nn.Sequential())
            self.stages[-1].append(Block(inputs, outputs, 1 if outputs == inputs else 2))
        for number, stage in enumerate(self.stages, 1):
            self.add_module(f"layer{number}", stage)
        self.fc = nn.Linear(widths[-1], classes)

    def forward(self, x: Tensor) -> Tensor:
        x = self.bn1(self.conv1(x)).relu()
        for stage in self.stages:
            x = stage(x)
        logits: Tensor = self.fc(x.mean((2, 3)))
        return logits


class Vgg(nn.Sequential):
    """One convolution for each width. A max-pool follows the last of each width."""

    def __init__(self, widths: list[int], classes: int) -> None:
        super().__init__()
        for inputs, outputs, following in zip([3, *widths], widths, [*widths[1:], 0], strict=False):
            self.append(nn.Conv2d(inputs, outputs, 3, 1, 1, bias=False))
            if following != outputs:
                self.append(nn.MaxPool2d(2))
            self.extend([nn.BatchNorm2d(outputs), nn.ReLU()])
        self.extend([nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(widths[-1], classes)])


def load_folder(folder: Path) -> tuple[Tensor, Tensor, list[str]]:
    """Return normalised images [N, 3, 32, 32], their class indices, and the class names."""
    names = sorted(path.name for path in folder.iterdir() if path.is_dir())
    files = [
        (file, i) for i, name in enumerate(names) for file in sorted((folder / name).iterdir())
    ]
    pixels = torch.from_numpy(np.stack([np.asarray(Image.open(file)) for file, _ in files]))
    images = (pixels / 255 - torch.tensor(MEAN)) / torch.tensor(STD)
    return images.permute(0, 3, 1, 2), torch.tensor([i for _, i in files]), names


def shifted(images: Tensor) -> Tensor:
    """Move each image by its own random offset, reflecting at the border."""
    padded = functional.pad(images, (SHIFT,) * 4, mode="reflect")
    offsets = torch.randint(0, 2 * SHIFT + 1, (len(images), 2)).tolist()
    crops = [
        image[:, y : y + 32, x : x + 32] for image, (y, x) in zip(padded, offsets, strict=True)
    ]
    return torch.stack(crops).contiguous(memory_format=torch.channels_last)


def attacked(model: nn.Module, images: Tensor, labels: Tensor, epsilon: float) -> Tensor:
    """Add noise of twice epsilon, then one sign step that is not projected back (N-FGSM).

    The noise keeps the model from learning to defeat single steps alone, so this trains nearly as
    well as ten steps of PGD.
    """
    mean, std = (torch.tensor(values).view(1, 3, 1, 1) for values in (MEAN, STD))
    step = epsilon / 255 / std
    black, white = -mean / std, (1 - mean) / std
    noisy = (images + 2 * step * torch.empty_like(images).uniform_(-1, 1)).clamp(black, white)
    logits = model(noisy.requires_grad_())
    (gradient,) = torch.autograd.grad(functional.cross_entropy(logits.float(), labels), noisy)
    return (noisy.detach() + step * gradient.sign()).clamp(black, white)


def orthogonalised(matrix: Tensor) -> Tensor:
    """Push the singular values towards 1 by a quintic Newton-Schulz iteration."""
    x: Tensor = matrix / (matrix.norm() + 1e-7)
    for _ in range(4):
        gram = x @ x.T
        x = 3.4445 * x + (-4.775 * gram + 2.0315 * gram @ gram) @ x
    return x.float()


@torch.no_grad()
def muon_step(filters: list[nn.Parameter], momenta: list[Tensor], rate: float) -> None:
    for weight, momentum in zip(filters, momenta, strict=True):
        assert weight.grad is not None
        momentum.mul_(0.8).add_(weight.grad)
        direction = (weight.grad + 0.8 * momentum).reshape(len(weight), -1)
        weight.mul_(len(weight) ** 0.5 / weight.norm())
        weight.sub_(orthogonalised(direction).view(weight.shape), alpha=rate)


def save(model: nn.Module, names: list[str], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    tensors = {k: v.contiguous() for k, v in model.state_dict().items() if v.is_floating_point()}
    save_file(tensors, folder / "model.safetensors")
    if isinstance(model, Vgg):
        example = (torch.zeros(1, 3, 32, 32),)
        torch.onnx.export(model.eval(), example, folder / "model.onnx", dynamo=False)
    preprocessing = {
        "input_size": [3, 32, 32],
        "interpolation": "bilinear",
        "crop_pct": 1.0,
        "mean": MEAN,
        "std": STD,
    }
    config = {
        "architecture": "vgg" if isinstance(model, Vgg) else "resnet10",
        "num_classes": len(names),
        "label_names": names,
        "pretrained_cfg": preprocessing,
    }
    (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--checkpoint", type=Path, required=True)
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--batch", type=int, default=250)
    parser.add_argument("--rate", type=float, default=0.08)
    parser.add_argument("--widths", type=int, nargs="+", default=[32, 64, 128, 128])
    parser.add_argument("--epsilon", type=float, default=0)
    parser.add_argument("--float32", action="store_true")
    parser.add_argument("--vgg", action="store_true")
    args = parser.parse_args()

    torch.manual_seed(0)
    images, labels, names = load_folder(args.data)
    mirrored = torch.rand(len(images)) < 0.5
    model = (Vgg if args.vgg else ResNet)(args.widths, len(names))
    model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    filters = [p for p in model.parameters() if p.ndim == 4]
    momenta = [torch.zeros_like(p) for p in filters]
    adam = torch.optim.Adam([p for p in model.parameters() if p.ndim != 4])
    first_epoch = 0
    if args.checkpoint.exists():
        first_epoch, weights, momenta, adam_state = torch.load(args.checkpoint)
        model.load_state_dict(weights)
        adam.load_state_dict(adam_state)

    for epoch in range(first_epoch, args.epochs):
        started, correct = time.monotonic(), 0
        torch.manual_seed(epoch + 1)
        batches = torch.randperm(len(images)).split(args.batch)
        for step, batch in enumerate(batches):
            remaining = 1 - (epoch + step / len(batches)) / args.epochs
            # Each image is mirrored on every other epoch, which beats a fresh coin toss.
            flip = (mirrored[batch] ^ (epoch % 2 == 1)).view(-1, 1, 1, 1)
            inputs = shifted(torch.where(flip, images[batch].flip(3), images[batch]))
            with torch.autocast("cpu", torch.bfloat16, enabled=not args.float32):
                if args.epsilon:  # the first epoch eases it in
                    epsilon = args.epsilon * min(epoch + step / len(batches), 1)
                    inputs = attacked(model, inputs, labels[batch], epsilon)
                logits = model(inputs)
            model.zero_grad()
            # Smoothed labels would blunt the attack's gradient.
            smoothing = 0.0 if args.epsilon else 0.1
            functional.cross_entropy(
                logits.float(), labels[batch], label_smoothing=smoothing
            ).backward()
            adam.param_groups[0]["lr"] = 0.01 * remaining
            adam.step()
            with torch.autocast("cpu", torch.bfloat16, enabled=not args.float32):
                muon_step(filters, momenta, args.rate * remaining)
            correct += int((logits.argmax(1) == labels[batch]).sum())
        partial = args.checkpoint.with_suffix(".partial")
        torch.save((epoch + 1, model.state_dict(), momenta, adam.state_dict()), partial)
        partial.replace(args.checkpoint)
        seconds = time.monotonic() - started
        print(
            f"epoch {epoch + 1}: training accuracy {correct / len(images):.3f}, {seconds:.0f} s",
            flush=True,
        )
    save(model, names, args.out)


if __name__ == "__main__":
    main()
