"""Trains beeps.onnx on sound that it makes itself.

The model hears 10 ms at a time, and says whether a beep has sounded in the last 200 ms. That needs a memory,
which is its `state` input and its `next_state` output.
"""

import math
from pathlib import Path

import torch
from torch import nn

RATE, FRAME, HOLD, MEMORY = 16_000, 160, 20, 24


class Listener(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.filters = nn.Conv1d(1, 16, 32, stride=8, bias=False)
        self.cell = nn.GRUCell(16, MEMORY)
        self.verdict = nn.Linear(MEMORY, 1)

    def forward(self, audio: torch.Tensor, state: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        loudness = torch.log(self.filters(audio[:, None]).square().mean(2) + 1e-3)
        state = self.cell(loudness / 4, state)
        return torch.sigmoid(self.verdict(state)), state


def record(count: int, frames: int = 60) -> tuple[torch.Tensor, torch.Tensor]:
    """Noise with one beep of 30 ms near 2 kHz, as [frame, clip, sample]; and what to say at each frame."""
    since = torch.arange(frames)[:, None, None] - torch.randint(5, frames, (count, 1))
    hertz = 1800 + 400 * torch.rand(count, 1)
    tone = torch.sin(2 * math.pi * hertz * (since * FRAME + torch.arange(FRAME)) / RATE)
    beep = tone * (0.15 + 0.4 * torch.rand(count, 1)) * ((since >= 0) & (since < 3))
    noise = 0.2 * torch.rand(count, 1) * torch.randn(frames, count, FRAME)
    return beep + noise, ((since >= 0) & (since < HOLD)).float()


def listen(model: Listener, audio: torch.Tensor) -> torch.Tensor:
    state, heard = torch.zeros(audio.shape[1], MEMORY), []
    for frame in audio:
        probability, state = model(frame, state)
        heard.append(probability)
    return torch.stack(heard)


def main() -> None:
    torch.manual_seed(0)
    model, steps = Listener(), 400
    optimizer = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.02, total_steps=steps)
    for _ in range(steps):
        audio, wanted = record(32)
        optimizer.zero_grad()
        nn.functional.binary_cross_entropy(listen(model, audio), wanted).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
    audio, wanted = record(500)
    print(f"Frames right in 500 new clips: {(listen(model, audio).round() == wanted).float().mean():.1%}")
    example = (torch.zeros(1, FRAME), torch.zeros(1, MEMORY))
    names = {"input_names": ["audio", "state"], "output_names": ["heard", "next_state"]}
    program = torch.onnx.export(model.eval(), example, **names)
    for node in program.model.graph:
        node.metadata_props.clear()  # stack traces, with the paths of this machine
    program.save(Path(__file__).with_name("beeps.onnx"), external_data=False)


if __name__ == "__main__":
    main()
