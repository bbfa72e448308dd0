"""A torch operator that no runtime knows, on a board: python custom_operator.py [user@host]

Or, with the command: edge deploy custom_operator.py:network --board rpi5
"""

import sys

import torch

import edgewright as ew
from edgewright import language as el


@torch.library.custom_op("demo::squash", mutates_args=())
def squash(x: torch.Tensor, gain: torch.Tensor, eps: float = 1e-6) -> torch.Tensor:
    """Keeps the direction of each row, and brings its length below 1."""
    squared = (x * x).sum(-1, keepdim=True)
    return gain * x * squared / (1 + squared) / torch.sqrt(squared + eps)


squash.register_fake(lambda x, gain, eps=1e-6: torch.empty_like(x))

ROWS = ew.block_size()  # left open: the build picks it, and `edge tune` may find a better one


def arrangement(x, gain, out):
    """A block is a few whole rows, and every block sees all of `gain`."""
    x, out = x.tile((ROWS, -1)), out.tile((ROWS, -1))
    return x, gain.unsqueeze(0).tile((1, -1)).expand(x.shape), out


def application(x, gain, out, eps=1e-6):
    squared = el.sum(x * x, 1, keepdims=True)
    out[...] = gain * x * (squared / (1 + squared) * el.rsqrt(squared + eps))


kernel = ew.make(arrangement, application, (ew.Tensor("... n"), ew.Tensor("n"), ew.Tensor("... n")))
ew.register("demo::squash", kernel)


class Capsules(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(32, 20)
        self.gain = torch.nn.Parameter(torch.rand(20))

    def forward(self, x):
        return squash(self.linear(x), self.gain, 1e-3)


def network():
    torch.manual_seed(0)
    return Capsules(), (torch.randn(2, 50, 32),)


if __name__ == "__main__":
    module, inputs = network()
    model = ew.load(module, example_inputs=inputs, name="capsules")
    package = ew.build(model, board="rpi5")
    with ew.connect(sys.argv[1] if len(sys.argv) > 1 else "emulator") as device:
        ew.verify(package, device, model).require()  # against torch's own squash
        (capsules,) = device.deploy(package).run(inputs[0]).values()
    print(f"The board is within {abs(capsules - module(*inputs).detach().numpy()).max():.0e} of torch.")
