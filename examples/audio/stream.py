"""Streams sound through a model that keeps its state between calls.

    python stream.py [FILE.wav]

The file is mono, 16-bit, at 16 kHz. Without one, it makes three seconds of noise with two beeps.
"""

import sys
import wave
from pathlib import Path

import numpy as np

import edgewright as ew

RATE, FRAME = 16_000, 160


def sound() -> np.ndarray:
    if len(sys.argv) > 1:
        with wave.open(sys.argv[1]) as file:
            if (file.getnchannels(), file.getsampwidth(), file.getframerate()) != (1, 2, RATE):
                sys.exit("The file must be mono, 16-bit, at 16 kHz.")
            return np.frombuffer(file.readframes(file.getnframes()), "<i2") / 32768
    samples = np.random.default_rng(0).normal(0, 0.1, 3 * RATE)
    for start in (RATE // 2, 2 * RATE):
        samples[start : start + 3 * FRAME] += 0.4 * np.sin(2 * np.pi * 2000 * np.arange(3 * FRAME) / RATE)
    return samples


model = ew.load(Path(__file__).with_name("beeps.onnx"), states={"state": "next_state"})
samples = sound().astype(np.float32)
with ew.build(model, threads=1).open() as session:
    ringing = False
    for start in range(0, len(samples) - FRAME + 1, FRAME):
        heard = session.run({"audio": samples[None, start : start + FRAME]})["heard"].item() > 0.5
        if heard != ringing:
            print(f"{start / RATE:.2f} s: {'beep' if heard else 'quiet'}")
        ringing = heard
