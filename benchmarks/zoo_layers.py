"""Small PyTorch networks of kinds that `transformers` does not have."""

import itertools

import torch
from torch import nn
from torch.nn import functional


class UNet(nn.Module):
    """In two dimensions with batch norms, or in three with instance norms."""

    def __init__(self, rank, widths):
        super().__init__()
        conv, up = getattr(nn, f"Conv{rank}d"), getattr(nn, f"ConvTranspose{rank}d")

        def layer(a, b):
            norm = nn.BatchNorm2d(b) if rank == 2 else nn.InstanceNorm3d(b, affine=True)
            return nn.Sequential(conv(a, b, 3, padding=1), norm, nn.ReLU() if rank == 2 else nn.LeakyReLU())

        self.down = nn.ModuleList(nn.Sequential(layer(a, b), layer(b, b)) for a, b in itertools.pairwise(widths))
        self.up = nn.ModuleList(up(a, b, 2, 2) for a, b in itertools.pairwise(widths[:0:-1]))
        self.merge = nn.ModuleList(nn.Sequential(layer(2 * b, b), layer(b, b)) for b in widths[-2:0:-1])
        self.pool, self.head = getattr(nn, f"MaxPool{rank}d")(2), conv(widths[1], 3, 1)

    def forward(self, x):
        skips = []
        for stage in self.down[:-1]:
            skips.append(x := stage(x))
            x = self.pool(x)
        x = self.down[-1](x)
        for up, merge in zip(self.up, self.merge, strict=True):
            x = merge(torch.cat([skips.pop(), up(x)], 1))
        return self.head(x)


class Recurrent(nn.Module):
    """Classifies each step of a sequence."""

    def __init__(self, kind, features, hidden, **options):
        super().__init__()
        self.layers = kind(features, hidden, 2, batch_first=True, **options)
        self.head = nn.Linear(hidden * (1 + self.layers.bidirectional), 32)

    def forward(self, x):
        return self.head(self.layers(x)[0]).log_softmax(-1)


class Residual(nn.Sequential):
    """Adds its input to its result."""

    def forward(self, x):
        return x + super().forward(x)


class Concatenated(nn.Sequential):
    """Appends its result to its input's channels."""

    def forward(self, x):
        return torch.cat([x, super().forward(x)], 1)


def dilated_network():
    """A temporal convolutional network, as in speech separation."""

    def block(dilation):
        wide = nn.Conv1d(256, 256, 3, padding=dilation, dilation=dilation, groups=256)
        return Residual(
            nn.Conv1d(96, 256, 1), nn.PReLU(), nn.GroupNorm(1, 256), wide, nn.PReLU(), nn.Conv1d(256, 96, 1)
        )

    return nn.Sequential(nn.Conv1d(1, 96, 16, 8), *(block(2**n) for n in range(6)), nn.ConvTranspose1d(96, 1, 16, 8))


def dense_network():
    """As DenseNet, with fewer layers."""
    layers, width = [nn.Conv2d(3, 64, 7, 2, 3), nn.BatchNorm2d(64), nn.ReLU(), nn.MaxPool2d(3, 2, 1)], 64

    def unit(a, b, size):
        return nn.BatchNorm2d(a), nn.ReLU(), nn.Conv2d(a, b, size, padding=size // 2, bias=False)

    for count in (4, 6, 8):
        for _ in range(count):
            layers.append(Concatenated(*unit(width, 128, 1), *unit(128, 32, 3)))
            width += 32
        layers += *unit(width, width // 2, 1), nn.AvgPool2d(2)
        width //= 2
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, 100))


def upscaler():
    """Super-resolution by sub-pixel convolution."""
    return nn.Sequential(
        nn.Conv2d(3, 64, 5, padding=2),
        nn.Tanh(),
        nn.Conv2d(64, 32, 3, padding=1),
        nn.Tanh(),
        nn.Conv2d(32, 27, 3, padding=1),
        nn.PixelShuffle(3),
    )


def stylizer():
    """Style transfer: reflected borders, instance norms and upsampling."""

    def unit(a, b, size, stride=1):
        return nn.Conv2d(a, b, size, stride, size // 2, padding_mode="reflect"), nn.InstanceNorm2d(b, affine=True)

    return nn.Sequential(
        *unit(3, 16, 9), nn.ReLU(), *unit(16, 32, 3, 2), nn.ReLU(), *unit(32, 64, 3, 2), nn.ReLU(),
        *(Residual(*unit(64, 64, 3), nn.ReLU(), *unit(64, 64, 3)) for _ in range(3)),
        nn.Upsample(scale_factor=2), *unit(64, 32, 3), nn.ReLU(),
        nn.Upsample(scale_factor=2), *unit(32, 16, 3), nn.ReLU(), unit(16, 3, 9)[0],
    )  # fmt: skip


class Ranker(nn.Module):
    """A recommender: embeddings, their pairwise products, and a small perceptron."""

    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(20_000, 32)
        self.top = nn.Sequential(nn.Linear(256, 512), nn.ReLU(), nn.Linear(512, 128), nn.ReLU(), nn.Linear(128, 1))

    def forward(self, ids):
        fields = self.table(ids)
        return self.top((fields @ fields.transpose(1, 2)).flatten(1)).sigmoid()


class DecodingStep(nn.Module):
    """Layers of a decoder with a cache: RMS norms, grouped queries and a gated perceptron."""

    def __init__(self, layers=4, width=512, heads=8, shared=4):
        super().__init__()
        self.heads, self.shared, self.size = heads, shared, width // heads
        shapes = (width, width + 2 * shared * self.size), (width, width), (width, 6 * width), (3 * width, width)
        self.layers = nn.ModuleList(nn.ModuleList(nn.Linear(*each, False) for each in shapes) for _ in range(layers))

    def forward(self, x, *cache):
        def norm(x):
            return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)

        later = []
        for (qkv, out, up, down), keys, values in zip(self.layers, cache[::2], cache[1::2], strict=True):
            batch, length, _ = x.shape
            parts = qkv(norm(x)).view(batch, length, -1, self.size).transpose(1, 2)
            q, k, v = parts.split([self.heads, self.shared, self.shared], 1)
            later += torch.cat([keys, k], 2), torch.cat([values, v], 2)
            k, v = (
                each[:, :, None].expand(-1, -1, self.heads // self.shared, -1, -1).flatten(1, 2) for each in later[-2:]
            )
            mixed = (q @ k.transpose(2, 3) * self.size**-0.5).softmax(-1) @ v
            x = x + out(mixed.transpose(1, 2).flatten(2))
            gate, value = up(norm(x)).chunk(2, -1)
            x = x + down(functional.silu(gate) * value)
        return x, *later
