"""Our networks as PyTorch modules, and as files for the peers."""

import subprocess
import warnings
from types import SimpleNamespace

import numpy as np
import torch
import transformers
from onnxruntime import quantization
from torch.nn import functional

from tests.bench.races.peer_defenses import normalised
from tests.reference import oracle_pixelcnn, oracle_replacement
from tests.support import tensors
from tests.support.paths import PURIFY, WEIGHTS

CLASSIFIER = "microsoft/resnet-50"


def pixelcnn(folder, kind):
    path = WEIGHTS / folder / f"{kind}.pixelcnn.safetensors"
    return oracle_pixelcnn.PixelCnn(path, torch.float32).requires_grad_(False)


class Encoder(torch.nn.Module):
    """A guided PixelCNN's, for a batch of levels with sides that divide by four."""

    def __init__(self, net):
        super().__init__()
        self.layers = torch.nn.ModuleList()
        for number, (weights, bias) in enumerate(net.filters, 1):
            kernel, stride = 1 if number in (8, 10) else 3, 2 if number in (3, 5) else 1
            weights = weights.reshape(kernel, kernel, -1, len(bias)).permute(3, 2, 0, 1)
            order = torch.arange(len(bias))
            order = order.view(4, -1).T.flatten() if kernel == 1 else order  # pixel_shuffle's
            layer = torch.nn.Conv2d(weights.shape[1], len(bias), kernel, stride, kernel // 2)
            layer.weight.data, layer.bias.data = weights[order].contiguous(), bias[order]
            self.layers.append(layer)

    def forward(self, x):
        layer = [None, *self.layers]
        fine = layer[2](layer[1](oracle_pixelcnn.encoder_inputs(x)).relu()).relu()
        middle = layer[4](layer[3](fine).relu()).relu()
        coarse = layer[5](middle).relu()
        coarse = (coarse + layer[7](layer[6](coarse).relu())).relu()
        middle = (functional.pixel_shuffle(layer[8](coarse), 2) + layer[9](middle)).relu()
        return layer[12]((functional.pixel_shuffle(layer[10](middle), 2) + layer[11](fine)).relu())


class GuidedStep(torch.nn.Module):
    """One step of all tiles, as a single call. It takes each channel's centre for its mode."""

    def __init__(self, net):
        super().__init__()
        self.net = net

    def forward(self, seen, mask, own):
        """seen[rows, taps, 3], mask[taps], and own[rows, 19]: the levels and their guide."""
        before, guide = own[:, :3], own[:, 3:]
        anchors = before + 8 * guide[:, :3]
        gaps = ((seen - anchors[:, None]) * (mask[:, None] / 32)).flatten(1)
        fields = self.net(
            torch.cat([anchors / 64 - 2, gaps, mask.expand(own.shape[0], -1), guide], 1)
        )
        bases = (anchors + 32 * fields[:, 1:4]).split(1, 1)
        lows, highs = (
            (before - 16).clamp(min=0).split(1, 1),
            (before + 16).clamp(max=255).split(1, 1),
        )
        couplings, levels = iter(fields[:, 7:10].split(1, 1)), []
        for base, low, high in zip(bases, lows, highs, strict=True):
            centre = base
            for earlier, level in enumerate(levels):
                centre = centre + next(couplings) * (level - bases[earlier])
            levels.append(torch.minimum(torch.maximum(centre.round(), low), high))
        return torch.cat(levels, 1)


class Trunk(torch.nn.Module):
    """A ResNet after its stem."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, stem):
        return self.model.classifier(self.model.resnet.pooler(self.model.resnet.encoder(stem)[0]))


def export(module, path, examples, rows=()):
    names = [f"x{i}" for i in range(len(examples))]
    axes = {names[i]: {0: "rows"} for i in rows}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            module.eval(), examples, path, input_names=names, dynamic_axes=axes, dynamo=False
        )


def export_with_int8(module, path, inputs):
    export(module, path, (inputs[0],))
    feeds = iter([{"x0": x.numpy()} for x in inputs])
    quantization.quantize_static(
        path,
        path.with_suffix(".int8.onnx"),
        SimpleNamespace(get_next=lambda: next(feeds, None)),
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
    )


@torch.no_grad()
def export_all(work, images):
    if (work / "words.npz").exists():
        return
    checkpoint = subprocess.check_output([PURIFY, "pull", CLASSIFIER], text=True).strip()
    model = transformers.ResNetForImageClassification.from_pretrained(checkpoint).eval()
    inputs = [torch.from_numpy(normalised(image)) for image in images[:8]]
    export_with_int8(model, work / "resnet.onnx", inputs)
    export_with_int8(model.resnet.embedder, work / "stem.onnx", inputs)
    export_with_int8(Trunk(model), work / "trunk.onnx", [model.resnet.embedder(x) for x in inputs])
    levels = [torch.tensor(image).permute(2, 0, 1)[None].float() for image in images[:8]]
    guided = pixelcnn("imagenet", "guided")
    export_with_int8(Encoder(guided), work / "imagenet-encoder.onnx", levels)
    export(
        Encoder(pixelcnn("cifar10", "guided")),
        work / "cifar10-encoder.onnx",
        (levels[0][..., :32, :32],),
    )
    examples = (torch.zeros(49, 8, 3), torch.zeros(8), torch.zeros(49, 19))
    export(GuidedStep(guided), work / "step.onnx", examples, rows=(0, 2))
    for folder in ("imagenet", "cifar10"):
        for kind in ("guided", "likelihood"):
            net = pixelcnn(folder, kind)
            export(
                net, work / f"{folder}-{kind}.onnx", (torch.zeros(2, net.input_count),), rows=(0,)
            )
    colour = oracle_replacement.Tree(
        *tensors.load(WEIGHTS / "imagenet/colour.codebook.safetensors"), 0
    )
    stem = tensors.load(WEIGHTS / "imagenet/fine-stem.codebook.safetensors")[0]["words"]
    steps = oracle_pixelcnn.hilbert_steps(32)
    np.savez(work / "words.npz", colour=colour.codewords().astype("f4"), stem=stem, steps=steps)
