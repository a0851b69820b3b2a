"""The PixelCNN in PyTorch, from docs/formats.md. It scores all pixels of a tile at once."""

import numpy as np
import torch
from torch.nn import functional

from tests.support import tensors


def hilbert_steps(side):
    """The step at which the curve visits each [y, x], from the top left to the top right."""
    if side == 1:
        return np.zeros((1, 1), int)
    part = hilbert_steps(side // 2)
    n = part.size
    return np.block([[part.T, part[::-1, ::-1].T + 3 * n], [part + n, part + 2 * n]])


def raster_steps(side):
    return np.arange(side * side).reshape(side, side)


def turned(pixels, curve):
    """Curves 0 to 3 see the image turned left so many times; 4 to 7 see its mirror image."""
    return np.rot90(pixels[:, ::-1] if curve >= 4 else pixels, curve % 4)


def turned_taps(offsets, mask):
    """For offsets[tap, (y, x)] and mask[..., tap], the tap that each place of the window shows."""
    squared = (offsets**2).sum(1)
    weight = (mask * np.select([squared == 1, squared == 2], [64, 16], 1)) @ offsets
    transposed = np.abs(weight[..., 1]) > np.abs(weight[..., 0])
    shown = np.where(transposed[..., None, None], offsets[:, ::-1], offsets)
    shown = shown * np.where(weight > 0, -1, 1)[..., None, :]
    return (shown[..., None, :] == offsets).all(-1).argmax(-1)


def as_levels(tile):
    return tile if torch.is_tensor(tile) else torch.from_numpy(tile.astype(float))


def encoder_inputs(x):
    """For levels[batch, 3, height, width]: each level, and how far it is from its neighbours."""
    edged = functional.pad(x, (1, 1, 1, 1), mode="replicate")
    beside = (
        edged[..., 1:-1, 2:] + edged[..., 1:-1, :-2] + edged[..., 2:, 1:-1] + edged[..., :-2, 1:-1]
    )
    return torch.cat([(x - 128) / 64, (x - beside / 4) / 8], 1)


def log_bin_mass(levels, centre, log_scale):
    """The difference of two logistic CDFs, taken in the lower tail, where logs keep it exact."""
    scale = log_scale.clamp(-3, 5).exp()
    low, high = (levels - 0.5 - centre) / scale, (levels + 0.5 - centre) / scale
    mirrored = levels > centre
    log_far = functional.logsigmoid(torch.where(mirrored, -high, low))
    log_near = functional.logsigmoid(torch.where(mirrored, -low, high))
    inner = log_near + torch.log(-torch.expm1(log_far - log_near))
    inner = torch.where(levels == 255, functional.logsigmoid(-low), inner)
    return torch.where(levels == 0, functional.logsigmoid(high), inner)


class PixelCnn(torch.nn.Module):
    def __init__(self, path, dtype=torch.float64):
        super().__init__()
        stored, metadata = tensors.load(path)
        self.window, self.components = int(metadata["window"]), int(metadata["components"])
        self.turns_window = metadata.get("turns_window") == "true"
        self.layers = torch.nn.ModuleList()
        count = 2 * int(metadata["blocks"]) + 2
        self.filters = [
            [
                torch.from_numpy(stored[f"layers.{i}.{part}"]).to(dtype)
                for part in ("weights", "bias")
            ]
            for i in range(count, len(stored) // 2)
        ]
        for i in range(count):
            weights = torch.from_numpy(stored[f"layers.{i}.weights"]).to(dtype)
            layer = torch.nn.Linear(*weights.shape)
            layer.weight.data = weights.T.contiguous()
            layer.bias.data = torch.from_numpy(stored[f"layers.{i}.bias"]).to(dtype)
            self.layers.append(layer)
        self.input_count = self.layers[0].in_features

    def forward(self, inputs):
        first, *blocks, head = self.layers
        stream = first(inputs)
        for inner, outer in zip(blocks[::2], blocks[1::2], strict=True):
            stream = stream + outer(inner(stream).relu())
        return head(stream)

    def guide(self, levels):
        """The encoder's [height, width, 16] for levels[height, width, 3]."""

        def convolve(number, x, kernel=3, stride=1):
            weights, bias = self.filters[number - 1]
            weights = weights.reshape(kernel, kernel, -1, len(bias)).permute(3, 2, 0, 1)
            return functional.conv2d(x, weights, bias, stride, kernel // 2)

        def unfold(x, like):
            _, _, height, width = x.shape
            blocks = x.reshape(2, 2, -1, height, width).permute(2, 3, 0, 4, 1)
            return blocks.reshape(1, -1, 2 * height, 2 * width)[
                ..., : like.shape[2], : like.shape[3]
            ]

        x = encoder_inputs(levels.permute(2, 0, 1)[None])
        fine = convolve(2, convolve(1, x).relu()).relu()
        middle = convolve(4, convolve(3, fine, stride=2).relu()).relu()
        coarse = convolve(5, middle, stride=2).relu()
        coarse = (coarse + convolve(7, convolve(6, coarse).relu())).relu()
        middle = (unfold(convolve(8, coarse, 1), middle) + convolve(9, middle)).relu()
        fine = (unfold(convolve(10, middle, 1), fine) + convolve(11, fine)).relu()
        return convolve(12, fine)[0].permute(1, 2, 0)

    def context(self, tile, steps, before=None, guide=None):
        """Return the first layer's inputs and the anchors, with a row for each pixel."""
        side, reach = len(tile), self.window // 2
        levels = functional.pad(as_levels(tile), (0, 0, reach, reach, reach, reach))
        order = np.pad(steps, reach, constant_values=steps.size)
        taps = [(y, x) for y in range(self.window) for x in range(self.window)]
        taps.remove((reach, reach))
        seen = torch.stack([levels[y : y + side, x : x + side] for y, x in taps], 2)
        mask = torch.tensor(
            np.stack([order[y : y + side, x : x + side] < steps for y, x in taps], 2)
        )
        if self.turns_window:
            sources = torch.from_numpy(turned_taps(np.array(taps) - reach, mask.numpy()))
            seen, mask = seen.gather(2, sources[..., None].expand_as(seen)), mask.gather(2, sources)
        adjacent = mask & torch.tensor([max(abs(y - reach), abs(x - reach)) == 1 for y, x in taps])
        count = adjacent.sum(2, keepdim=True)
        mean = (seen * adjacent[..., None]).sum(2) / count.clamp(min=1)
        anchors = mean + 128 * (count == 0) if guide is None else before + 8 * guide[..., :3]
        gaps = (seen - anchors[:, :, None]) / 32 * mask[..., None]
        inputs = torch.cat([(anchors - 128) / 64, gaps.reshape(side, side, -1), mask.double()], 2)
        inputs = inputs if guide is None else torch.cat([inputs, guide], 2)
        return inputs.flatten(0, 1), anchors.flatten(0, 1)

    def logistics(self, tile, steps, *guidance):
        """Yield each channel's log weights, centres and log scales, as [pixel, component, 1]."""
        inputs, anchors = self.context(tile, steps, *guidance)
        fields = self(inputs)[:, : 10 * self.components].reshape(-1, 10, self.components, 1)
        levels = as_levels(tile).reshape(-1, 3, 1, 1)
        base = anchors.reshape(-1, 3, 1, 1) + 32 * fields[:, 1:4]
        red, green, _ = (levels - base).unbind(1)
        shifts = [0, fields[:, 7] * red, fields[:, 8] * red + fields[:, 9] * green]
        log_weights = fields[:, 0]
        for c in range(3):
            logistic = (base[:, c] + shifts[c], fields[:, 4 + c])
            yield log_weights.log_softmax(1), *logistic
            log_weights = log_weights + log_bin_mass(levels[:, c], *logistic)

    def modes(self, tile, steps, *guidance):
        """What a freely chosen level moves with: the centres, each by its fixed pull."""
        modes = []
        for c, (log_weights, centres, log_scales) in enumerate(
            self.logistics(tile, steps, *guidance)
        ):
            mass = log_bin_mass(tile[..., c].reshape(-1, 1, 1), centres, log_scales)
            pulls = (log_weights + mass - 2 * log_scales.clamp(-3, 5)).softmax(1)
            modes.append((pulls.detach() * centres).sum(1))
        return torch.cat(modes, 1).reshape(tile.shape)

    def settled(self, modes, levels, free, direct):
        """The whole derivative by each level: a fixed point, as free ones follow earlier ones."""
        total = direct
        for _ in range(direct.numel()):
            last = total
            total = direct + torch.autograd.grad(modes, levels, total * free, retain_graph=True)[0]
            if torch.equal(total, last):
                break
        return total

    def log_probabilities(self, tile, steps, candidates):
        """Score candidates[pixel, channel, n], given the tile's earlier pixels and channels."""
        scores = [
            (log_weights + log_bin_mass(candidates[:, c, None], *logistic)).logsumexp(1)
            for c, (log_weights, *logistic) in enumerate(self.logistics(tile, steps))
        ]
        return torch.stack(scores, 1)

    def loss(self, tile, steps):
        """Each pixel's negative log-likelihood in nats, row by row."""
        own = torch.from_numpy(tile.astype(float)).reshape(-1, 3, 1)
        return -self.log_probabilities(tile, steps, own).sum((1, 2))
