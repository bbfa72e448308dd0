"""Data as users have it gives the clean data's samples, or a message that names the file."""

import itertools

import numpy as np
import pytest
from PIL import Image

from edgewright.errors import InputError
from edgewright.formats.images import Images, fold_pixels
from edgewright.formats.samples import load_samples, read_classes
from edgewright.ir import Graph, evaluate, placeholder

RNG = np.random.default_rng(0)
INPUTS = {"x": placeholder((1, 3, 4, 6))}
ARRAY = RNG.standard_normal((5, 1, 3, 4, 6), np.float32)
PIXELS = RNG.integers(256, size=(4, 6, 3), dtype=np.uint8)
PLAIN = Images(scale=1, mean=0, std=1)


def stacked(data, inputs=INPUTS, images=None):
    return np.stack([sample["x"] for sample in load_samples(data, inputs, images)])


@pytest.mark.parametrize(
    "data",
    [
        ARRAY,
        ARRAY[:, 0],
        ARRAY.astype(np.float64),
        np.asfortranarray(ARRAY),
        {"x": ARRAY, "other": "text"},
        list(ARRAY),
        list(ARRAY[:, 0]),
        [{"x": x} for x in ARRAY],
        [(x, 1) for x in ARRAY],
        [ARRAY[:2, 0], ARRAY[2:, 0]],
    ],
)
def test_arrays_and_iterables(data):
    np.testing.assert_array_equal(stacked(data), ARRAY)


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("a.npy", np.save),
        ("a.npz", np.savez),
        ("a.NPZ", lambda file, x: np.savez_compressed(file, x=x[:, 0].astype(">f4"))),
        ("a.npz", lambda file, x: np.savez(file, x=x, names=np.array([{}, "a"], object))),
    ],
)
def test_numpy_files(tmp_path, name, save):
    with (tmp_path / name).open("wb") as file:
        save(file, ARRAY)
    np.testing.assert_array_equal(stacked(tmp_path / name), ARRAY)


@pytest.mark.slow
def test_a_torch_data_loader_with_labels():
    torch = pytest.importorskip("torch")
    dataset = torch.utils.data.TensorDataset(torch.tensor(ARRAY[:, 0]), torch.arange(5))
    for data in (torch.utils.data.DataLoader(dataset, batch_size=2), dataset):
        np.testing.assert_array_equal(stacked(data), ARRAY)
        assert load_samples(data, INPUTS).labels.ravel().tolist() == [0, 1, 2, 3, 4]


def test_rows_fill_a_larger_batch_and_an_endless_iterable_ends():
    np.testing.assert_array_equal(stacked(ARRAY[:, 0], {"x": placeholder((2, 3, 4, 6))})[2], ARRAY[[4, 0], 0])
    assert len(load_samples(itertools.cycle(ARRAY), INPUTS)) == 1024


@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        ({"x": ARRAY[:0]}, "holds no samples"),
        ({"y": ARRAY}, "no array for the input 'x'; it holds 'y'"),
        ({"x": ARRAY.transpose(0, 1, 3, 4, 2)}, r"\[5, 1, 4, 6, 3\], but the model takes \[1, 3, 4, 6\]"),
        (
            {"x": np.where(np.arange(5)[:, None, None, None, None] == 3, np.nan, ARRAY)},
            "sample 3: 'x' holds a NaN",
        ),
        ({"x": ARRAY.astype(np.uint8)}, "is uint8"),
        ({"x": np.array(["a"])}, "not numbers"),
        ({"x": np.array([{}], object)}, "numbers"),
    ],
)
def test_bad_arrays_are_named_by_file(tmp_path, arrays, words):
    np.savez(tmp_path / "bad.npz", **arrays)
    with pytest.raises(InputError, match=rf"bad\.npz.*{words}"):
        stacked(tmp_path / "bad.npz")


@pytest.mark.parametrize("name", ["cut.npz", "cut.npy", "cut.csv", "cut.png"])
@pytest.mark.parametrize("kept", [0, 0.5])
def test_cut_files_are_named(tmp_path, name, kept):
    path = tmp_path / name
    if name.endswith("png"):
        Image.fromarray(PIXELS).save(path)
    else:
        with path.open("wb") as file:
            (np.save if name.endswith("npy") else np.savez)(file, ARRAY)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(InputError, match=name):
        stacked(path, images=PLAIN)


def test_empty_and_missing_data(tmp_path):
    for data, words in ((tmp_path, "no images"), (tmp_path / "gone", "does not exist"), ([], "no samples")):
        with pytest.raises(InputError, match=words):
            load_samples(data, INPUTS, PLAIN)


def test_a_folder_as_people_keep_it(tmp_path):
    image, exif = Image.fromarray(PIXELS), Image.Exif()
    (tmp_path / "a" / "deep").mkdir(parents=True)
    image.save(tmp_path / "a" / "deep" / "1.PNG")
    image.convert("RGBA").save(tmp_path / "a" / "é 2.png")
    exif[0x0112] = 6  # stored on its side
    image.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "b.png", exif=exif)
    image.save(tmp_path / "c.Bmp")
    (tmp_path / "d").symlink_to(tmp_path / "a" / "deep")
    (tmp_path / "a" / "loop").symlink_to(tmp_path)
    for stray in ("._b.png", "Thumbs.db", "notes.txt"):
        (tmp_path / stray).write_text("no image")
    np.testing.assert_array_equal(stacked(tmp_path, images=PLAIN), [PIXELS.transpose(2, 0, 1)[None]] * 4)


@pytest.mark.parametrize(
    ("image", "colour"),
    [
        (Image.new("L", (9, 9), 90), (90, 90, 90)),
        (Image.new("I;16", (9, 9), 90 * 257), (90, 90, 90)),
        (Image.new("RGBA", (9, 9), (1, 2, 3, 0)), (255, 255, 255)),
        (Image.new("RGB", (9, 9), (255, 0, 51)).convert("P"), (255, 0, 51)),
        (Image.new("CMYK", (9, 9), (0, 255, 255, 0)), (255, 0, 0)),
    ],
)
def test_colour_modes(tmp_path, image, colour):
    image.save(tmp_path / "a.tiff")
    assert stacked(tmp_path, images=PLAIN)[0, 0, :, 2, 2].tolist() == list(colour)


@pytest.mark.parametrize(
    ("resize", "corner", "side"),
    [("stretch", 0, 0), ("crop", 200, 200), ("letterbox", 114, 0), (10, 200, 200)],
)
def test_resizing(tmp_path, resize, corner, side):
    wide = np.zeros((40, 160), np.uint8)
    wide[:, 40:120] = 200
    Image.fromarray(wide).save(tmp_path / "a.png")
    (x,) = stacked(tmp_path, {"x": placeholder((1, 1, 8, 8))}, Images(1, 0, 1, resize))[:, 0, 0]
    assert (x[0, 0], x[4, 0], x[4, 4]) == (corner, side, 200)


@pytest.mark.parametrize("shape", [(1, 3, 4, 6), (1, 4, 6, 3), (3, 4, 6)])
@pytest.mark.parametrize("order", ["rgb", "bgr"])
def test_settings_mean_the_same_on_the_host_and_folded_into_the_model(tmp_path, shape, order):
    Image.fromarray(PIXELS).save(tmp_path / "a.png")
    images = Images("1/255", "0.1,0.2,0.3", [0.5, 0.25, 2], channel_order=order)
    expected = ((PIXELS if order == "rgb" else PIXELS[..., ::-1]) / 255 - [0.1, 0.2, 0.3]) / [0.5, 0.25, 2]
    expected = (expected if shape[-1] == 3 else expected.transpose(2, 0, 1)).reshape(shape)
    x = placeholder(shape)
    np.testing.assert_allclose(stacked(tmp_path, {"x": x}, images)[0], expected, atol=1e-6)
    folded = fold_pixels(Graph({"x": x}, {"y": x}), Images.from_json(images.to_json()))
    (sample,) = load_samples(tmp_path, folded.inputs, images.folded())
    np.testing.assert_array_equal(sample["x"], PIXELS[None], strict=True)
    np.testing.assert_allclose(evaluate(folded, sample)["y"], expected, atol=1e-6)


@pytest.mark.parametrize("images", [None, Images(scale="1/255"), Images(mean=0.5, std=0.5)])
def test_unstated_settings_are_never_guessed(tmp_path, images):
    Image.fromarray(PIXELS).save(tmp_path / "a.png")
    with pytest.raises(InputError, match=r"--scale 1/255 --mean 0\.485"):
        load_samples(tmp_path, INPUTS, images)


@pytest.mark.parametrize(
    "table",
    [{"std": 0}, {"mean": "1,2"}, {"scale": "much"}, {"resize": "fit"}, {"channel_order": "gbr"}, {"men": 1}],
)
def test_bad_settings(table):
    with pytest.raises(InputError, match=next(iter(table)).replace("_", " ")):
        Images.from_json(table)


def test_folder_names_give_labels(tmp_path):
    (tmp_path / "classes.txt").write_bytes("\ufeffdog\r\ncafé\r\n\r\n".encode())
    for name in ("café", "dog"):
        (tmp_path / name).mkdir()
        Image.fromarray(PIXELS).save(tmp_path / name / "a.png")
    assert load_samples(tmp_path, INPUTS, PLAIN).labels is None
    assert load_samples(tmp_path, INPUTS, PLAIN, read_classes(tmp_path / "classes.txt")).labels.tolist() == [
        [1],
        [0],
    ]
