"""torch's layers as they come, on the compiled C beside torch."""

import numpy as np
import pytest

import edgewright as ew

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional
pytestmark = pytest.mark.slow


class Side(nn.Module):
    """Layers side by side, so that they take one export and one compile."""

    def __init__(self, layers):
        super().__init__()
        self.calls = layers
        self.held = nn.ModuleList(layer for layer in layers if isinstance(layer, nn.Module))

    def forward(self, x):
        return [layer(x) for layer in self.calls]


def check(module, *inputs):
    model = ew.load(module, example_inputs=inputs)
    with ew.build(model, threads=2, verify=False).open() as session:
        ours = session.run(dict(zip(model.graph.inputs, inputs, strict=True)))
    # With gradients on, torch takes no fused path, and so computes padded tokens too.
    theirs = torch.utils._pytree.tree_leaves(module.eval()(*inputs))
    for (name, got), want in zip(ours.items(), theirs, strict=True):
        want = want.detach().numpy()
        np.testing.assert_allclose(got, want, rtol=0, atol=2e-5 * abs(want).max(), err_msg=name, strict=True)
    return {node.op for node in model.graph.nodes}


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def test_image_layers():
    layers = [
        nn.Conv2d(4, 6, 3, padding="same", dilation=2, groups=2, padding_mode="reflect"),
        nn.Conv2d(4, 2, 3, padding=1, padding_mode="circular"),
        nn.ConvTranspose2d(4, 6, 3, 2, 1, 1, groups=2, dilation=2),
        nn.GroupNorm(2, 4),
        nn.InstanceNorm2d(4, affine=True),
        nn.AvgPool2d(3, 2, 1, ceil_mode=True),
        nn.AvgPool2d(3, 2, ceil_mode=True),
        nn.AvgPool2d(3, 2, 1, count_include_pad=False),
        nn.MaxPool2d(2, 2, 1, ceil_mode=True, return_indices=True),
        nn.AdaptiveAvgPool2d(1),
        nn.AdaptiveAvgPool2d((3, 4)),
        nn.Upsample(scale_factor=2.5),
        nn.Upsample(scale_factor=1.5, mode="bilinear", align_corners=True),
        nn.Upsample((5, 13), mode="bicubic"),
        nn.PixelShuffle(2),
        nn.PixelUnshuffle(2),
        nn.Unfold(3, stride=2),
        nn.LocalResponseNorm(3),
        nn.ReplicationPad2d((1, 2, 0, 1)),
        nn.Sequential(nn.Unflatten(1, (2, 2)), nn.Conv3d(2, 3, 2, padding=1), nn.MaxPool3d(2)),
        nn.PReLU(4),
        nn.GLU(1),
    ]
    plain = (
        "ELU SELU CELU GELU SiLU Mish Softplus Softsign Hardswish Hardsigmoid Hardtanh LogSigmoid Softshrink"
    )
    check(Side(layers + [getattr(nn, name)() for name in plain.split()]), torch.randn(2, 4, 8, 10))


def test_sequence_layers_and_functions():
    def assigned(x):
        y = x.clone()
        y[:, 1:3] = 0
        y[..., -1] = x[..., 0]
        return y

    layers = [
        nn.LSTM(8, 6, 2, batch_first=True, bidirectional=True),
        nn.GRU(8, 6),
        nn.RNN(8, 6, nonlinearity="relu"),
        nn.Conv1d(5, 4, 3, stride=2),
        nn.RMSNorm(8),
        nn.LayerNorm((5, 8)),
        assigned,
        lambda x: x.sort(-1),
        lambda x: x.topk(2, 1),
        lambda x: x.cumsum(1).flip(2).roll(1, 1),
        lambda x: x.gather(2, x.argmax(2, keepdim=True)),
        lambda x: x[:, torch.tensor([3, 0]), ::2],
        lambda x: torch.einsum("bik,bjk->bij", x, x).tril().std(1),
        lambda x: F.normalize(x.masked_fill(x < 0, 0.5).repeat_interleave(2, 1)),
    ]
    assert {"lstm", "gru", "rms_norm", "layer_norm"} <= check(Side(layers), torch.randn(2, 5, 8))


def test_transformers():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.words = nn.Embedding(20, 16)
            self.encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(16, 4, 32, batch_first=True), 1)
            self.decoder = nn.TransformerDecoderLayer(16, 2, 32, activation="gelu", batch_first=True)
            self.attention = nn.MultiheadAttention(16, 2)

        def forward(self, tokens, padding):
            x = self.words(tokens)
            memory = self.encoder(x, src_key_padding_mask=padding)
            causal = nn.Transformer.generate_square_subsequent_mask(6)
            return self.decoder(x, memory, tgt_mask=causal, tgt_is_causal=True), self.attention(
                x, memory, memory
            )

    padding = torch.arange(6) >= torch.tensor([[6], [4]])
    assert "attention" in check(Model(), torch.randint(20, (2, 6)), padding)
