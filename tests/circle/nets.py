"""Small torch models, as users write them."""

import torch
from torch import nn
from torch.nn import functional


class Classifier(nn.Module):
    """A stem, a residual block and an inverted one, and a head."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(*self.layer(3, 8, 3, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1))
        self.block = nn.Sequential(*self.layer(8, 8, 3), nn.ReLU(), *self.layer(8, 8, 3))
        self.inverted = nn.Sequential(
            *self.layer(8, 16, 1),
            nn.ReLU6(),
            *self.layer(16, 16, 3, 2, 16),
            nn.ReLU6(),
            *self.layer(16, 12, 1),
        )
        self.head = nn.Linear(12, 10)

    @staticmethod
    def layer(inputs, outputs, taps, stride=1, groups=1):
        norm = nn.BatchNorm2d(outputs)
        nn.init.uniform_(norm.running_var, 0.1, 0.5)
        nn.init.normal_(norm.running_mean, std=0.1)
        return nn.Conv2d(inputs, outputs, taps, stride, taps // 2, groups=groups, bias=False), norm

    def forward(self, image):
        x = self.stem(image)
        x = self.inverted(torch.relu(x + self.block(x)))
        return self.head(functional.adaptive_avg_pool2d(x, 1).flatten(1))


class Assorted(nn.Module):
    """What Samsung's TICO converts beyond convolutions, and what it refuses."""

    def __init__(self):
        super().__init__()
        self.grouped = nn.ConvTranspose2d(4, 6, 3, 2, 1, 1, groups=2)
        self.dilated = nn.ConvTranspose2d(4, 2, 3, 2, dilation=2)
        self.instance, self.prelu, self.rms = nn.InstanceNorm2d(4, affine=True), nn.PReLU(4), nn.RMSNorm(6)
        self.embedding = nn.Embedding(9, 6)
        self.lstm, self.gru = nn.LSTM(6, 3, bidirectional=True), nn.GRU(6, 4, 2, batch_first=True)

    def forward(self, image, tokens):
        words = self.embedding(tokens)
        heads = self.rms(words).unsqueeze(0)
        first, rest = words.split([2, 4], -1)
        return (
            self.grouped(image),
            self.dilated(image),
            functional.interpolate(self.prelu(self.instance(image)), scale_factor=2, mode="bilinear"),
            functional.interpolate(functional.avg_pool2d(image, 3, 2, 1), scale_factor=2),
            functional.pad(image, (1, 2, 0, 1), mode="reflect"),
            functional.scaled_dot_product_attention(heads, heads, heads, is_causal=True),
            self.lstm(words)[0],
            self.gru(words)[0],
            torch.where(first >= 0, functional.elu(first), first.abs().log1p()).repeat(1, 2, 1),
            functional.gelu(rest).cumsum(1).clamp(-1, 2) * (rest.pow(2) + 1).rsqrt(),
            (rest > 1).any(-1) & (tokens != 3),
            words.argmax(-1),
            words.max(1).values[:, torch.tensor([4, 0])],
        )


def classifier():
    torch.manual_seed(0)
    return Classifier().eval(), (torch.randn(1, 3, 32, 32),)


def assorted():
    torch.manual_seed(0)
    return Assorted().eval(), (torch.randn(1, 4, 5, 6), torch.tensor([[1, 8, 0, 3], [2, 2, 7, 5]]))
