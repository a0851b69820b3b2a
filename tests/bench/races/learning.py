"""`purify fit` and `train`, on two cores. Our time is the whole command's; the peers get their data
ready-made."""

import subprocess
import time

import faiss
import numpy as np
import torch
from safetensors.torch import load_file
from torch.nn import functional

from tests.bench.races import exports
from tests.bench.races.bench import ROUNDS, on_cores
from tests.bench.races.parts import faiss_exact
from tests.bench.races.peer_defenses import frame
from tests.reference import oracle_replacement
from tests.support import tensors
from tests.support.paths import PURIFY, WEIGHTS
from tools.recipes import train_cifar10_classifier as recipe

CIFAR = ["--classifier", "shipped:cifar10/classifier"]
SAMPLES, CODEWORDS = 300_000, 3927


def seconds_of(work):
    started = time.perf_counter()
    with on_cores(2):
        work()
    return time.perf_counter() - started


def least_seconds(work):
    return min(seconds_of(work) for _ in range(ROUNDS))


def ours(bench, *arguments):
    command = [PURIFY, *arguments, "--out", bench.work / "learnt"]
    return least_seconds(lambda: subprocess.run(command, check=True, capture_output=True))


def race_fit(bench):
    """Faiss gets as many rounds as it needs to be within 1% of our error on other patches."""
    options = ["--classifier", exports.CLASSIFIER, "--data", bench.args.photos]
    took = ours(bench, "fit", *options, f"--samples={SAMPLES}", f"--codewords={CODEWORDS}")
    words = tensors.load(bench.work / "learnt")[0]["words"][:, :CODEWORDS]
    images = [frame(photo) for photo in sorted(bench.args.photos.glob("*.jpg"))]
    random, each = np.random.default_rng(0), (SAMPLES + 50_000) // len(images) + 1
    cuts = (oracle_replacement.cut(image[None, :, :, 0].astype("f4"), 3, 1)[0] for image in images)
    patches = random.permutation(np.concatenate([random.choice(cut, each) for cut in cuts]))
    samples, others = patches[:SAMPLES], patches[SAMPLES:]

    def error(centres):
        return np.sqrt(((centres[faiss_exact(centres)(others)] - others) ** 2).mean())

    wanted, spent, rounds, centres = error(words[0]), 0, 0, None
    while rounds < 20 and (centres is None or error(centres) > 1.01 * wanted):
        means = faiss.Kmeans(9, CODEWORDS, niter=2, max_points_per_centroid=10**6)
        spent += least_seconds(lambda m=means, c=centres: m.train(samples, init_centroids=c))
        centres, rounds = means.centroids, rounds + 2
    beside = f"Faiss, {rounds} rounds, rms error {error(centres):.2f}"
    bench.note("`fit`, three slices", took, beside, 3 * spent, "s", f"; rms error {wanted:.2f}")


def optimiser_for(parameters):
    """Muon for the weights and Adam for the rest, as we have it."""
    weights = [p for p in parameters[:-2] if p.ndim > 1]
    momenta = [torch.zeros_like(p) for p in weights]
    rest = [p for p in parameters if all(p is not w for w in weights)]
    adam = torch.optim.Adam(rest, 1e-4, fused=True)

    def step(loss):
        for parameter in parameters:
            parameter.grad = None
        loss.backward()
        adam.step()
        recipe.muon_step(weights, momenta, 1e-3)

    return step


def race_likelihood(bench):
    steps = 1000
    took = ours(bench, "train", *CIFAR, "--data", bench.args.cifar10, f"--steps={steps}")
    net = exports.pixelcnn("imagenet", "likelihood").requires_grad_(True)  # of the default shape
    step = optimiser_for(list(net.parameters()))
    inputs, levels = torch.randn(2048, net.input_count) / 4, torch.randn(2048, 3, 1) * 4

    def learn():
        for _ in range(steps):
            fields = net(inputs)[:, :30].view(-1, 10, 3)
            gaps = levels - 32 * fields[:, 1:4]
            coupled = fields[:, 7:10] * gaps[:, [0, 0, 1]]
            gaps = gaps - torch.stack([0 * coupled[:, 0], coupled[:, 0], coupled[:, 1:].sum(1)], 1)
            per_level = (-fields[:, 4:7].clamp(-3, 5)).exp()
            masses = ((gaps + 0.5) * per_level).sigmoid() - ((gaps - 0.5) * per_level).sigmoid()
            step(-((masses + 1e-12).log().sum(1) + fields[:, 0].log_softmax(1)).logsumexp(1).mean())

    bench.note("`train`, likelihood, 1,000 steps", took, "PyTorch", least_seconds(learn), "s")


def frozen_classifier():
    model = recipe.ResNet([32, 64, 128, 128], 10).eval()
    model.load_state_dict(load_file(WEIGHTS / "cifar10" / "classifier" / "model.safetensors"))
    for module in list(model.modules()):
        for first, second in (("conv1", "bn1"), ("conv2", "bn2"), ("0", "1")):
            if isinstance(norm := getattr(module, second, None), torch.nn.BatchNorm2d):
                setattr(
                    module, first, torch.nn.utils.fuse_conv_bn_eval(getattr(module, first), norm)
                )
                setattr(module, second, torch.nn.Identity())
    return model.requires_grad_(False).to(memory_format=torch.channels_last)


def race_guided(bench):
    """The encoder's stage. A round attacks 110 images for 6.4 steps on average, and then learns
    from seven forms of each, in 48 steps of 16."""
    rounds = 2
    options = ["--objective=guided", "--encoder-share=1", f"--steps={48 * rounds}"]
    took = ours(bench, "train", *CIFAR, "--data", bench.args.cifar10, *options)
    classifier = frozen_classifier()
    encoder = exports.Encoder(exports.pixelcnn("cifar10", "guided")).to(
        memory_format=torch.channels_last
    )
    step = optimiser_for(list(encoder.parameters()))
    clean = (torch.rand(110, 3, 32, 32) * 255).contiguous(memory_format=torch.channels_last)

    def learn():
        for _ in range(rounds):
            logits, attacked = classifier(clean / 64 - 2), clean.clone()
            for part in [slice(None)] * 6 + [slice(44)]:
                x = attacked[part].clone().requires_grad_()
                loss = functional.cross_entropy(classifier(x / 64 - 2), logits[part].argmax(1))
                attacked[part] += torch.autograd.grad(loss, x)[0].sign()
            for _ in range(48):
                x = attacked[:16]
                purified = x + (8 * encoder(x)[:, :3]).clamp(-16, 16)
                step(functional.mse_loss(classifier(purified / 64 - 2), logits[:16]))

    bench.note("`train`, guided, 96 steps", took, "PyTorch", least_seconds(learn), "s")
