"""Trains digits.onnx on digits that it draws itself, and writes the samples beside it. About a minute."""

from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont
from torch import nn

HERE = Path(__file__).parent
NAMES = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]


def draw(count: int, seed: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Light digits on a dark ground, 28 by 28, from 0 to 1: of any weight, turned, stretched and noisy."""
    glyphs = []
    for weight in range(3):
        for digit in range(10):
            image = Image.new("L", (56, 56))
            font = ImageFont.load_default(44)
            ImageDraw.Draw(image).text((28, 28), str(digit), 255, font, anchor="mm", stroke_width=weight)
            glyphs.append(np.asarray(image, np.float32) / 255)
    random = torch.Generator().manual_seed(seed)

    def spread(*shape: int) -> torch.Tensor:
        return 2 * torch.rand(count, *shape, generator=random) - 1

    chosen = torch.randint(len(glyphs), (count,), generator=random)
    warp = torch.eye(2, 3) + spread(2, 3) * torch.tensor([[0.25, 0.35, 0.25], [0.25, 0.2, 0.2]])
    grid = nn.functional.affine_grid(warp, [count, 1, 28, 28], align_corners=False)
    images = nn.functional.grid_sample(
        torch.tensor(np.stack(glyphs))[chosen, None], grid, align_corners=False
    )
    images = images * (0.75 + 0.25 * spread(1, 1, 1)) + 0.25 * spread(1, 28, 28) * spread(1, 1, 1)
    return (images.clamp(0, 1) * 255).round() / 255, chosen % 10


def network() -> nn.Module:
    def conv(inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1) -> list[nn.Module]:
        layer = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
        return [layer, nn.BatchNorm2d(outputs), nn.ReLU()]

    return nn.Sequential(
        *conv(1, 16, 3, stride=2),
        *conv(16, 32, 3, stride=2),
        *conv(32, 32, 3, groups=32),
        *conv(32, 64, 1),
        *conv(64, 64, 3, groups=64),
        *conv(64, 64, 1),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(64, 10),
    )


def train(steps: int) -> nn.Module:
    torch.manual_seed(0)
    model = network()
    images, labels = draw(min(64 * steps, 20_000), seed=1)
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.02, total_steps=steps)
    for batch in torch.randint(len(images), (steps, 64)):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
        optimizer.step()
        schedule.step()
    return model.eval()


def main() -> None:
    model = train(1500)
    images, labels = draw(2000, seed=2)
    print(f"Top-1 on {len(labels)} new digits: {(model(images).argmax(1) == labels).float().mean():.1%}")
    program = torch.onnx.export(model, (images[:1],), input_names=["image"], output_names=["scores"])
    for node in program.model.graph:
        node.metadata_props.clear()  # stack traces, with the paths of this machine
    program.save(HERE / "digits.onnx", external_data=False)
    np.savez_compressed(HERE / "digits.npz", image=images[:64].numpy(), labels=labels[:64].numpy())
    (HERE / "labels.txt").write_text("".join(f"{name}\n" for name in NAMES))
    seven = Image.fromarray((images[labels == 7][0, 0] * 255).round().byte().numpy())
    seven.save(HERE / "seven.pgm")


if __name__ == "__main__":
    main()
