"""ResNets in PyTorch, built from timm's tensor names, and random checkpoints of each kind."""

import json
import re

import numpy as np
import torch
from torch.nn import functional

from tests.support import tensors

MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


def forward(weights, x, change=None, first_stage_halves=False, bottleneck_halves_first=False):
    """Return logits. `change` maps layer names to functions of the features there."""
    weights = {name: torch.as_tensor(array).to(x.dtype) for name, array in weights.items()}

    def unit(x, conv, norm, stride=1):
        kernel = weights[f"{conv}.weight"]
        bias = weights.get(f"{conv}.bias")
        x = functional.conv2d(x, kernel, bias, stride=stride, padding=kernel.shape[2] // 2)
        if bias is not None:  # folded
            return x
        fields = ("running_mean", "running_var", "weight", "bias")
        return functional.batch_norm(x, *(weights[f"{norm}.{field}"] for field in fields))

    def layer_done(name, x):
        return change[name](x) if change and name in change else x

    if weights["conv1.weight"].shape[2] == 3:
        x = unit(x, "conv1", "bn1").relu_()
    else:
        x = functional.max_pool2d(unit(x, "conv1", "bn1", 2).relu_(), 3, 2, 1)
    x = layer_done("stem", x)
    matches = (re.fullmatch(r"layer(\d)\.(\d+)\.conv1\.weight", name) for name in weights)
    for stage, block in sorted((int(m[1]), int(m[2])) for m in matches if m):
        name = f"layer{stage}.{block}"
        stride = 2 if block == 0 and (stage > 1 or first_stage_halves) else 1
        strides = [stride, 1]
        if f"{name}.conv3.weight" in weights:
            strides = [stride, 1, 1] if bottleneck_halves_first else [1, stride, 1]
        y = x
        for i, step in enumerate(strides, 1):
            y = unit(y if i == 1 else y.relu_(), f"{name}.conv{i}", f"{name}.bn{i}", step)
        if f"{name}.downsample.0.weight" in weights:
            x = unit(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        x = layer_done(name, (x + y).relu_())
    return functional.linear(x.mean((2, 3)), weights["fc.weight"], weights["fc.bias"])


def folded(weights):
    """The same network at its quickest: channels last, with no separate normalisation."""
    weights = {name: torch.as_tensor(array).float() for name, array in weights.items()}
    for name in [name for name, array in weights.items() if array.ndim == 4]:
        conv = name.removesuffix(".weight")
        norm = conv.replace("conv", "bn").replace("downsample.0", "downsample.1")
        gain = weights[f"{norm}.weight"] / (weights[f"{norm}.running_var"] + 1e-5).sqrt()
        kernel = weights[name] * gain.view(-1, 1, 1, 1)
        weights[name] = kernel.contiguous(memory_format=torch.channels_last)
        weights[f"{conv}.bias"] = weights[f"{norm}.bias"] - gain * weights[f"{norm}.running_mean"]
    return {name: w for name, w in weights.items() if not re.search(r"bn\d|downsample.1", name)}


def load_checkpoint(folder):
    """Return the weights in timm's names, the mean and the deviation, from any folder."""
    stored = tensors.load(folder / "model.safetensors")[0]
    config = json.loads((folder / "config.json").read_text())
    if "pretrained_cfg" in config:
        return stored, config["pretrained_cfg"]["mean"], config["pretrained_cfg"]["std"]
    blocks = [f"layer{s}.{b}" for s, depth in enumerate(config["depths"], 1) for b in range(depth)]
    parts = ["conv1", "bn1", "conv2", "bn2", "conv3", "bn3", "downsample.0", "downsample.1"]
    modules = ["conv1", "bn1", "fc", *(f"{block}.{part}" for block in blocks for part in parts)]
    names = [f"{m}.{f}" for m in modules for f in ("weight", "bias", "running_mean", "running_var")]
    renamed = {name: transformers_name(name) for name in names}
    return {name: stored[theirs] for name, theirs in renamed.items() if theirs in stored}, MEAN, STD


def input_gradient(folder, pixels, label, **options):
    """The cross entropy's gradient by each level, over 1 - p(label)."""
    weights, mean, std = load_checkpoint(folder)
    levels = torch.tensor(pixels, dtype=torch.float64, requires_grad=True)
    x = (levels / 255 - torch.tensor(mean)) / torch.tensor(std)
    logits = forward(weights, x.permute(2, 0, 1)[None], **options)
    functional.cross_entropy(logits, torch.tensor([label])).backward()
    return (levels.grad / (1 - logits.softmax(1)[0, label].item())).numpy()


def probabilities(weights, pixels, mean=MEAN, std=STD, **options):
    x = torch.from_numpy((pixels / 255 - mean) / std).permute(2, 0, 1)[None]
    return forward(weights, x, **options).softmax(1)[0].numpy()


def checkpoint_probabilities(folder, pixels, **options):
    """The same, with the weights and normalisation of a folder."""
    weights, mean, std = load_checkpoint(folder)
    return probabilities(weights, pixels, mean, std, **options)


def random_weights(stem=7, bottleneck=False, classes=7, seed=0):
    random, weights = np.random.default_rng(seed), {}

    def add_unit(conv, norm, inputs, outputs, kernel):
        shape = (outputs, inputs, kernel, kernel)
        weights[f"{conv}.weight"] = random.normal(0, (inputs * kernel**2) ** -0.5, shape)
        for field, centre in (("weight", 1), ("bias", 0), ("running_mean", 0), ("running_var", 1)):
            weights[f"{norm}.{field}"] = random.uniform(centre - 0.4, centre + 0.4, outputs)

    add_unit("conv1", "bn1", 3, 8, stem)
    channels = 8
    for name, width in (("1.0", 12), ("1.1", 12), ("2.0", 20), ("3.0", 40), ("3.1", 40)):
        block = f"layer{name}"
        if width != channels:
            add_unit(f"{block}.downsample.0", f"{block}.downsample.1", channels, width, 1)
        plan = [(6, 1), (6, 3), (width, 1)] if bottleneck else [(width, 3), (width, 3)]
        for i, (outputs, kernel) in enumerate(plan, 1):
            add_unit(f"{block}.conv{i}", f"{block}.bn{i}", channels, outputs, kernel)
            channels = outputs
    weights["fc.weight"] = random.normal(0, 0.2, (classes, channels))
    weights["fc.bias"] = random.normal(0, 0.2, classes)
    weights = {name: array.astype("f4") for name, array in weights.items()}
    return weights | {"bn1.num_batches_tracked": np.array(3, "i8")}


def save_timm(folder, weights, size=(40, 40), architecture="resnet18", **settings):
    folder.mkdir(exist_ok=True)
    tensors.save(folder / "model.safetensors", weights)
    defaults = {"interpolation": "bicubic", "crop_pct": 0.95, "mean": MEAN, "std": STD}
    settings = {"input_size": [3, *size]} | defaults | settings
    config = {"architecture": architecture, "pretrained_cfg": settings}
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def transformers_name(name):
    kinds = {"conv": "convolution", "bn": "normalization", "0": "convolution", "1": "normalization"}
    if match := re.fullmatch(r"(conv|bn)1\.(\w+)", name):
        return f"resnet.embedder.embedder.{kinds[match[1]]}.{match[2]}"
    if match := re.fullmatch(r"layer(\d)\.(\d+)\.(?:(conv|bn)(\d)|downsample\.(\d))\.(\w+)", name):
        stage, block, kind, layer, shortcut, field = match.groups()
        part = f"layer.{int(layer) - 1}" if kind else "shortcut"
        prefix = f"resnet.encoder.stages.{int(stage) - 1}.layers.{block}"
        return f"{prefix}.{part}.{kinds[kind or shortcut]}.{field}"
    return name.replace("fc.", "classifier.1.")


def save_transformers(folder, weights, size=40, resample=3, **config):
    folder.mkdir(exist_ok=True)
    renamed = {transformers_name(name): array for name, array in weights.items()}
    tensors.save(folder / "model.safetensors", renamed)
    labels = {str(i): f'class "{i}" é' for i in reversed(range(len(weights["fc.bias"])))}
    config = {"model_type": "resnet", "id2label": labels} | config
    (folder / "config.json").write_text(json.dumps(config))
    processor = {"size": size, "crop_pct": 0.875, "resample": resample}
    processor |= {"image_mean": MEAN, "image_std": STD}
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    return folder
