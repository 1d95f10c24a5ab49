"""`masks` and `pairs`, held to Pillow, to torchvision and to where their images' markers land."""

import dataclasses
import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

import gdsio
from gdsio import augment as A
from gdsio.options.aligned import AlignedFields
from gdsio.pipeline.aligned import refuse_unknown_names
from tests.codec.png import files as png_files
from tests.forge import png_chunk
from tests.images import encoded, photo
from tests.loading.sets import BAD, MEAN, STD
from tests.loading.test_geometry import CROP, MARKERS, VIEWS, centre_of, landing
from tests.outputs import on_host, write_files, write_tar

CPU = {"device": "cpu", "workers": 1}
PALETTE = [0, 0, 0, 128, 0, 0, 0, 128, 0, 128, 128, 0]


def png(values, palette=None, **options):
    image = Image.fromarray(values)
    if palette:
        image.putpalette(palette)
    return encoded(image, format="PNG", **options)


def classes(width, height, seed=0, most=4, dtype=np.uint8):
    return np.random.default_rng(seed).integers(0, most, (height, width)).astype(dtype)


def marker_mask(marker):
    mask = Image.new("L", marker.size)
    mask.paste(7, marker.box.tolist())
    return encoded(mask, format="PNG")


def decode(images, fields, **options):
    with gdsio.Decoder(**options) as decoder:
        return decoder(images, fields), decoder.rejects


def one_mask(data, size, **options):
    """The mask as an array, or else its reject."""
    batch, rejects = decode([encoded(photo(*size, 0))], {"m": [data]}, masks=["m"], **CPU, **options)
    return rejects[0] if rejects else batch.masks["m"][0]


def test_a_mask_covers_its_marker_and_a_pair_is_its_image(backend):
    files = [marker.data for marker in MARKERS]
    fields = {"seg": list(map(marker_mask, MARKERS)), "twin": files}
    options = {"masks": ["seg"], "pairs": ["twin"], "mask_fill": 9, "background": "black"}
    batch, _ = decode(files, fields, views=VIEWS, **options, **backend)
    views = zip(VIEWS, batch.images, batch.masks["seg"], batch.pairs["twin"], batch.matrices, strict=True)
    for view, images, masks, twins, matrices in views:
        assert type(masks) is type(twins) is type(images)
        whole = 0
        for marker, *arrays, matrix in zip(MARKERS, images, masks, twins, matrices, strict=True):
            image, mask, twin = map(on_host, arrays)
            assert abs(twin.astype(int) - image).max() <= (4 if backend.get("codec") == "nvimgcodec" else 0)
            assert set(np.unique(mask)) <= {0, 7, 9}
            assert (mask[image.min(axis=2) > 230] == 7).all() and (mask[image.max(axis=2) < 8] != 7).all()
            is_whole = image.sum() > 0.96 * 765 * 64 * abs(np.linalg.det(matrix[:, :2]))
            if is_whole and (centre := centre_of(np.dstack([mask == 7] * 3) * 255)) is not None:
                assert abs(centre - landing(matrix, marker)).max() < 1
                whole += 1
        assert whole >= 12, view


def test_what_lies_outside_is_mask_fill():
    files = [encoded(Image.new("RGB", marker.size, "white"), format="PNG") for marker in MARKERS[:8]]
    fields = {"m": [png(np.ones(marker.size[::-1], np.uint8)) for marker in MARKERS[:8]]}
    batch, _ = decode(files, fields, views=VIEWS, masks="m", background="black", **CPU)
    filled = 0
    for images, masks in zip(batch.images, batch.masks["m"], strict=True):
        for image, mask in zip(images, masks, strict=True):
            assert (mask[image[..., 0] == 0] == 255).all() and (mask[image[..., 0] == 255] == 1).all()
            filled += (mask == 255).any()
    assert filled > 50


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_nearest_is_pillows(backend, dtype):
    values = [classes(40 + 7 * n, 61 - 3 * n, n, np.iinfo(dtype).max, dtype) for n in range(6)]
    files = [encoded(photo(*own.shape[::-1], 0)) for own in values]
    batch, _ = decode(files, {"m": list(map(png, values))}, masks=["m"], **CROP, **backend)
    assert batch.masks["m"].shape == (6, 40, 48) and batch.masks["m"].dtype == dtype
    for own, found, matrix in zip(values, on_host(batch.masks["m"]), batch.matrices, strict=True):
        corners = np.linalg.solve(matrix[:, :2], ([[0, 0], [48, 40]] - matrix[:, 2]).T).round()
        window = Image.fromarray(own).crop(np.sort(corners).T.ravel().tolist())
        expected = window.resize((48, 40), Image.NEAREST)
        assert (found == np.asarray(ImageOps.mirror(expected) if matrix[0, 0] < 0 else expected)).all()


def test_the_gpu_takes_plain_pngs_and_gives_the_cpus_masks(resident, monkeypatch):
    random = np.random.default_rng(0)
    sizes = random.integers(1, 200, (24, 2)).tolist()
    images = [encoded(photo(*size, 0), format="PNG") for size in sizes]
    ways = [
        lambda size: png(classes(*size, most=256)),
        lambda size: png(classes(*size, most=200), PALETTE, bits=8),  # indices past the palette's end
        lambda size: png(classes(*size), PALETTE, transparency=1),  # two bits
        lambda size: png(classes(*size, most=2, dtype=bool)),
    ]
    fields = {
        name: [ways[(row + n) % 4](size) for row, size in enumerate(sizes)] for n, name in enumerate("ab")
    }
    views = [
        {"resize": (131, 57), "random_crop": True, "flip": 0.5, "augment": [A.RandomInvert(0.5)]},
        {"resize": (70, 33), "fit": "pad", "flip": 0.5},
        {"resize": (7, 9), "fit": "crop"},
        {"center_crop": (90, 61)},
    ]
    options = {"masks": ["a", "b"], "views": views, "mask_fill": 77}
    expected, _ = decode(images, fields, **options, **CPU)
    monkeypatch.setattr("gdsio.pipeline.aligned.task.decode_mask", None)
    found, _ = decode(images, fields, **options, **resident)
    for name in fields:
        for own, reference in zip(found.masks[name], expected.masks[name], strict=True):
            np.testing.assert_array_equal(on_host(own), reference, strict=True)


def test_the_cpu_judges_every_mask_that_the_gpu_doubts(tmp_path, resident):
    whole = png(classes(32, 24), PALETTE)
    odd = {
        3: whole[:-30],
        9: whole[:80] + bytes([whole[80] ^ 1]) + whole[81:],
        13: png(classes(24, 32)),
        18: png(classes(32, 24, most=999, dtype=np.uint16)),
        21: png(np.dstack([classes(32, 24)] * 3)),
        26: None,
    }
    files = {}
    for row in range(40):
        files[f"{row}.jpg"] = BAD if row in (5, 32, 33, 34, 35) else encoded(photo(32, 24, row))
        if mask := odd.get(row, png(classes(32, 24, row), PALETTE)):
            files[f"{row}.seg.png"] = mask

    def read(backend):
        with gdsio.Reader(
            write_tar(tmp_path / "in.tar", files), 4, masks=["seg.png"], **CROP, **backend
        ) as reader:
            masks = [(batch.keys, on_host(batch.masks["seg.png"])) for batch in reader]
        return [(keys, own.dtype, own.tobytes()) for keys, own in masks], reader.rejects

    assert (expected := read(CPU)) == read(resident)
    assert [int(reject.member.split(".")[0]) for reject in expected[1]] == [3, 5, 9, 13, 26, 32, 33, 34, 35]


def test_colour_steps_and_erasing_leave_them_alone(backend):
    files, values = [encoded(photo(32, 24, 0), format="PNG")] * 3, classes(32, 24)
    steps = [A.ColorJitter(0.9, 0.9, 0.9), A.RandomInvert(1), A.GaussianBlur(5), A.RandomErasing(1)]
    options = {"resize": (32, 24), "fit": "stretch", "mean": MEAN, "std": STD, "layout": "chw", **backend}
    fields = {"m": [png(values, PALETTE)] * 3, "p": files}
    batch, _ = decode(files, fields, masks=["m"], pairs=["p"], augment=steps, **options)
    plain, _ = decode(files, None, **options)
    assert (on_host(batch.masks["m"]) == values).all()
    assert (on_host(batch.pairs["p"]) == on_host(plain.images)).all()
    assert (on_host(batch.images) != on_host(plain.images)).any()


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "symmetric"])
def test_a_padded_crop_pads_the_mask_as_its_image(mode):
    values = classes(20, 16, most=200)
    crop = A.RandomCrop((20, 22), padding=6, padding_mode=mode, fill=255)
    batch, _ = decode([png(values)] * 6, {"m": [png(values)] * 6}, masks=["m"], augment=[crop], **CPU)
    assert (batch.masks["m"] == batch.images[..., 0]).all()


def grey_png(values, depth):
    """Pillow writes no grey of 2 or 4 bits."""
    bits = np.unpackbits(values[..., None], axis=2)[..., 8 - depth :].reshape(len(values), -1)
    rows = np.pad(np.packbits(bits, axis=1), ((0, 0), (1, 0)))
    return png_files.png(*values.shape[::-1], zlib.compress(rows.tobytes()), png_files.GREY, depth)


def palette_png(values, filtered=(), change=bytes):
    """Of 8 bits. The `filtered` rows hold their difference from the row above."""
    rows = np.pad(values, ((0, 0), (1, 0)))
    for row in filtered:
        rows[row] = [2, *(values[row] - values[row - 1])]
    stream, palette = zlib.compress(change(rows.tobytes())), png_chunk(b"PLTE", bytes(PALETTE))
    return png_files.png(*values.shape[::-1], stream, png_files.INDEXED, before=palette)


def saved(values, format, palette=None, mode=None, **options):
    image = Image.fromarray(values)
    if palette:
        image.putpalette(palette)
    return encoded(image.convert(mode) if mode else image, format=format, **options)


def white_is_zero(values):
    entry = struct.pack("<HHI", 262, 3, 1)  # PhotometricInterpretation, before its value
    tiff = saved(values, "TIFF")
    assert tiff.count(entry + b"\1") == 1
    return tiff.replace(entry + b"\1", entry + b"\0")


SMALL, WIDE = classes(13, 9), classes(13, 9, most=65535, dtype=np.uint16)
SIGNED = classes(13, 9, most=2**20, dtype=np.int32) - 5
STORED = {
    "palette": (SMALL, png(SMALL, PALETTE)),
    "8-bit palette": (SMALL, palette_png(SMALL)),
    "8-bit palette with a filtered row": (SMALL, palette_png(SMALL, [8])),
    "palette with a transparent index": (SMALL, png(SMALL, PALETTE, transparency=0)),
    "grey with a transparent level": (SMALL, png(SMALL, transparency=1)),
    "1 bit": (SMALL % 2, png(SMALL % 2 > 0)),
    "2 bits": (SMALL, grey_png(SMALL, 2)),
    "4 bits": (SMALL * 5, grey_png(SMALL * 5, 4)),
    "16 bits": (WIDE, png(WIDE)),
    "grey as RGB": (SMALL, saved(SMALL, "PNG", mode="RGB")),
    "grey as RGBA": (SMALL, saved(SMALL, "PNG", mode="RGBA")),
    "grey as lossless WebP": (SMALL, saved(SMALL, "WEBP", lossless=True)),
    "GIF": (SMALL, saved(SMALL, "GIF", PALETTE, optimize=False)),
    "BMP": (SMALL, saved(SMALL, "BMP", PALETTE)),
    "black and white 8-bit BMP": (SMALL % 2, saved(SMALL % 2, "BMP", [0, 0, 0, 255, 255, 255])),
    "1-bit BMP": (SMALL % 2, saved(SMALL % 2 > 0, "BMP")),
    "TIFF": (SMALL, saved(SMALL, "TIFF", PALETTE, compression="tiff_lzw")),
    "1-bit TIFF": (SMALL % 2, saved(SMALL % 2 > 0, "TIFF", compression="group4")),
    "1-bit TIFF where 0 is white": (SMALL % 2, white_is_zero(SMALL % 2 > 0)),
    "8-bit TIFF where 0 is white": (SMALL, white_is_zero(SMALL)),
    "16-bit TIFF where 0 is white": (WIDE, white_is_zero(WIDE)),
    "16-bit TIFF": (WIDE, saved(WIDE, "TIFF")),
    "big-endian TIFF": (WIDE, saved(WIDE.astype(">u2"), "TIFF")),
    "32-bit TIFF": (SIGNED, saved(SIGNED, "TIFF")),
}


@pytest.mark.parametrize("kind", STORED)
def test_stored_values_are_kept(kind):
    values, data = STORED[kind]
    found = one_mask(data, (13, 9))
    assert found.dtype == values.dtype and (found == values).all()
    padded = one_mask(data, (13, 9), resize=(15, 9), fit="pad", mask_fill=-100)
    assert (padded == np.pad(values.astype(int), ((0, 0), (1, 1)), constant_values=-100)).all()


@pytest.mark.parametrize(
    ("data", "code", "cause"),
    [
        (None, "bad_field", "its mask m is missing"),
        (b"", "empty", "its mask m: empty file"),
        (BAD, "not_an_image", "its mask m: an HTML page"),
        (png(SMALL)[:-30], "truncated", "its mask m: truncated PNG"),
        (palette_png(SMALL, change=lambda rows: rows[:-1]), "truncated", "truncated PNG"),
        (palette_png(SMALL, change=lambda rows: rows * 20), "damaged", "more image data"),
        (palette_png(SMALL, change=lambda rows: b"\5" + rows[1:]), "damaged", "damaged or truncated PNG"),
        (png(classes(12, 9)), "bad_field", "it is 12x9 and its image 13x9"),
        (png(SMALL.T), "bad_field", 'set orientation to "ignore"'),
        (saved(SMALL, "PNG", PALETTE, "RGB"), "unsupported", "it has colours"),
        (png(np.dstack([SMALL * 0, SMALL])), "unsupported", "it has transparency"),
        (saved(SMALL.astype(np.float32), "TIFF"), "unsupported", "its mode is F"),
        (saved(SMALL, "PPM"), "unsupported", "save it as PNG"),
    ],
)
def test_a_bad_mask_rejects_its_sample_with_the_cause(data, code, cause):
    reject = one_mask(data, (13, 9))
    assert reject.code == code and cause in reject.reason


def test_a_filter_far_into_a_palette_mask_is_undone():
    values = classes(300, 240)
    assert (one_mask(palette_png(values, [239]), (300, 240)) == values).all()


@pytest.mark.parametrize("data", [png(SMALL, PALETTE), palette_png(SMALL)], ids=["2 bits", "8 bits"])
def test_a_damaged_mask_never_gives_other_values(data):
    random = np.random.default_rng(0)
    mutants = [bytearray(data) for _ in range(300)]
    for mutant in mutants:
        mutant[random.integers(len(data))] ^= 1 << random.integers(8)
    batch, rejects = decode([encoded(photo(13, 9, 0))] * 300, {"m": mutants}, masks=["m"], **CPU)
    assert len(rejects) > 200 and all((mask == SMALL).all() for mask in batch.masks["m"])


def test_a_mask_is_turned_by_its_own_exif_only():
    exif = Image.Exif()
    exif[0x112] = 6
    image = encoded(photo(13, 9, 0), exif=exif)
    fields = {"m": [png(SMALL, exif=exif), png(np.rot90(SMALL, -1)), png(SMALL)]}
    batch, rejects = decode([image] * 3, fields, masks=["m"], **CPU)
    assert [(mask == np.rot90(SMALL, -1)).all() for mask in batch.masks["m"]] == [True, True]
    assert [reject.source for reject in rejects] == ["image 2"]
    batch, _ = decode([image] * 3, fields, masks=["m"], orientation="ignore", **CPU)
    assert batch.indices.tolist() == [0, 2] and all((mask == SMALL).all() for mask in batch.masks["m"])


@pytest.mark.parametrize("factor", [0.5, 1.5, 3])
def test_a_pair_of_another_scale_covers_the_same_region(factor):
    markers = [dataclasses.replace(own, data=marker_image(own, 1)) for own in MARKERS]
    fields = {"p": [marker_image(own, factor) for own in markers]}
    options = {"views": VIEWS, "background": "black", **CPU}
    for scale in (1, 2):
        batch, rejects = decode([own.data for own in markers], fields, pairs={"p": scale}, **options)
        assert not rejects
        for images, pairs in zip(batch.images, batch.pairs["p"], strict=True):
            assert [(scale * len(own), scale * len(own[0]), 3) for own in images] == [p.shape for p in pairs]
            centres = [(centre_of(image), centre_of(pair)) for image, pair in zip(images, pairs, strict=True)]
            both = [(own, pair / scale) for own, pair in centres if own is not None and pair is not None]
            assert len(both) >= 8 and max(abs(own - pair).max() for own, pair in both) < 0.3


def marker_image(marker, factor):
    image = Image.open(io.BytesIO(marker_mask(marker))).point(lambda level: 255 * bool(level))
    return encoded(image.resize([int(side * factor) for side in image.size], Image.BILINEAR), format="PNG")


def test_super_resolution_crops_are_the_stored_pixels(backend):
    high = np.asarray(photo(96, 72, 1))
    files, fields = [png(high[::4, ::4])] * 8, {"hr": [png(high)] * 8}
    steps = [A.RandomCrop(8), A.RandomHorizontalFlip(), A.RandomVerticalFlip()]
    batch, _ = decode(files, fields, pairs="hr=4", augment=steps, **backend)
    for found, matrix in zip(on_host(batch.pairs["hr"]), batch.matrices, strict=True):
        (left, right), (top, bottom) = np.sort(np.linalg.solve(matrix[:, :2], ([[0], [8]] - matrix[:, 2]).T))
        expected = high[4 * round(top) : 4 * round(bottom), 4 * round(left) : 4 * round(right)]
        assert (found == expected[:: round(matrix[1, 1]), :: round(matrix[0, 0])]).all()


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "symmetric"])
@pytest.mark.parametrize("size", [(10, 8), (3, 2), (1, 5)])
def test_a_scaled_pair_is_padded_as_its_image(mode, size):
    low = classes(*size, most=250)
    fields = {"hr": [png(low.repeat(3, 0).repeat(3, 1))] * 6}
    crop = A.RandomCrop(12, padding=7, padding_mode=mode)
    batch, _ = decode([png(low)] * 6, fields, pairs="hr=3", augment=[crop], **CPU)
    assert (batch.pairs["hr"] == batch.images.repeat(3, 1).repeat(3, 2)).all()


def test_div2k_as_it_is(tmp_path):
    files = {f"LR/X2/{stem}x2.png": png(SMALL + n) for n, stem in enumerate(["0001", "0002", "bo"])}
    high = SMALL.repeat(2, 0).repeat(2, 1)
    files |= {f"HR/{stem}.png": png(high + n) for n, stem in enumerate(["0001", "0002", "bo"])}
    write_files(tmp_path, files)
    with gdsio.Reader(tmp_path / "LR/X2", field={"hr": tmp_path / "HR"}, pairs="hr=2", **CPU) as reader:
        (batch,) = reader
    assert batch.keys == ["0001x2", "0002x2"]
    assert (np.array(batch.pairs["hr"])[..., 0] == [high, high + 1]).all()
    write_files(tmp_path, {"LR/X2/0001.png": png(SMALL)})
    with pytest.raises(gdsio.UsageError, match="name them all in one way"):
        gdsio.Reader(tmp_path / "LR/X2", field={"hr": tmp_path / "HR"})


def test_an_images_own_extension_is_no_field(tmp_path):
    shard = write_tar(tmp_path / "a.tar", labelled(2) | {"z.jpg": png(SMALL), "z.png": png(SMALL)})
    catalog = gdsio.Reader(shard, **CPU)._catalog
    refuse_unknown_names(AlignedFields(masks=("seg", "png")), catalog)
    with pytest.raises(gdsio.UsageError, match=r"masks names jpg, .* only the fields cls, pair, png, seg\."):
        refuse_unknown_names(AlignedFields(masks=("jpg",)), catalog)


def test_a_pair_of_another_aspect_is_rejected():
    fields = {"p": [png(classes(40, 30)), png(classes(40, 36))]}
    batch, rejects = decode([png(classes(20, 15))] * 2, fields, pairs=["p"], **CPU)
    assert len(batch) == len(batch.pairs["p"]) == 1
    assert "its pair p: it is 40x36 and its image 20x15" in rejects[0].reason


def labelled(count, bad=()):
    """Sample N has a mask and a pair that are N everywhere. Bad ones take turns at four faults."""
    files = {}
    for number in range(count):
        fault, flat = number % 4 if number in bad else None, np.full((20, 24 + number), number, np.uint8)
        files[f"{number}.jpg"] = BAD if fault == 0 else encoded(photo(24 + number, 20, number))
        files[f"{number}.cls"] = b"%d" % number
        files[f"{number}.pair"] = BAD if fault == 1 else png(flat)
        if fault != 2:
            files[f"{number}.seg"] = png(flat[1:] if fault == 3 else flat)
    return files


@pytest.mark.parametrize("last_batch", ["keep", "pad"])
@pytest.mark.parametrize("options", [{"resize": 8, "fit": "crop"}, {"shuffle": "blocks"}])
def test_they_stay_with_their_samples(tmp_path, backend, last_batch, options):
    bad = {1, 4, 5, 6, 7, 10, 15}
    shard = write_tar(tmp_path / "a.tar", labelled(18, bad))
    options = options | {"masks": ["seg"], "pairs": ["pair"], "last_batch": last_batch}
    with gdsio.Reader(shard, 4, **options, **backend) as reader:
        batches = list(reader)
    for batch in batches:
        for label, mask, pair in zip(batch.labels, batch.masks["seg"], batch.pairs["pair"], strict=True):
            assert (on_host(mask) == label).all() and (on_host(pair) == label).all()
    assert sorted(n for batch in batches for n in batch.labels[~batch.padded]) == sorted({*range(18)} - bad)
    assert {reject.member for reject in reader.rejects} == {f"{number}.jpg" for number in bad}


def test_worker_processes_give_the_same(tmp_path, real_workers):
    shard = write_tar(tmp_path / "a.tar", labelled(9, {2}))
    with gdsio.Reader(shard, 9, masks="seg", device="cpu", workers=2, **CROP) as reader:
        (batch,) = reader
    assert (batch.masks["seg"] == batch.labels[:, None, None]).all() and len(batch) == 8


def test_a_batch_takes_its_widest_mask():
    fields = {"m": [png(SMALL), png(WIDE)]}
    batch, _ = decode([png(SMALL)] * 2, fields, masks=["m"], resize=(13, 9), fit="crop", **CPU)
    assert batch.masks["m"].dtype == np.uint16 and (batch.masks["m"] == [SMALL, WIDE]).all()


def test_a_call_with_no_good_sample():
    options = {"masks": ["m"], "resize": 8, "fit": "crop", **CPU}
    assert decode([png(SMALL)], {"m": [None]}, **options)[0].masks["m"].shape == (0, 8, 8)
    assert decode([], {"m": []}, **options)[0].masks == {"m": []}
    assert decode([png(SMALL)], None, **CPU)[0].masks == {}


def test_pascal_voc_as_it_is(tmp_path):
    files = {f"JPEGImages/2007_00{n}.jpg": encoded(photo(13, 9, n)) for n in range(4)}
    files |= {f"SegmentationClass/2007_00{n}.png": png(classes(13, 9, n), PALETTE) for n in (1, 2, 3)}
    voc = write_files(tmp_path, files | {"ImageSets/Segmentation/train.txt": b"2007_003\n2007_001\n"})
    options = {"root": voc / "JPEGImages", "field": {"mask": voc / "SegmentationClass"}, "masks": ["mask"]}
    with gdsio.Reader(voc / "ImageSets/Segmentation/train.txt", **options, **CPU) as reader:
        (batch,) = reader
    assert (np.array(batch.masks["mask"]) == [classes(13, 9, 3), classes(13, 9, 1)]).all()


@pytest.mark.parametrize("name", ["labelIds.png", "labelIds"])
def test_cityscapes_as_it_is(tmp_path, name):
    files = {}
    for number, stem in enumerate(["aachen/aachen_000000_000019", "bonn/bonn_000001_000019"]):
        files[f"leftImg8bit/train/{stem}_leftImg8bit.png"] = encoded(photo(13, 9, 0), format="PNG")
        files[f"gtFine/train/{stem}_gtFine_labelIds.png"] = png(classes(13, 9, number))
        files[f"gtFine/train/{stem}_gtFine_instanceIds.png"] = png(WIDE)
        files[f"gtFine/train/{stem}_gtFine_color.png"] = saved(SMALL, "PNG", PALETTE, "RGBA")
        files[f"gtFine/train/{stem}_gtFine_polygons.json"] = b"{}"
    images, masks = write_files(tmp_path, files) / "leftImg8bit/train", tmp_path / "gtFine/train"
    field = {name: masks, "instanceIds.png": masks}
    with gdsio.Reader(images, field=field, masks=list(field), **CPU) as reader:
        (batch,) = reader
    assert (np.array(batch.masks[name]) == [classes(13, 9, 0), classes(13, 9, 1)]).all()
    assert (np.array(batch.masks["instanceIds.png"]) == WIDE).all()
    with pytest.raises(gdsio.UsageError, match=r"\(it has aachen/.* the field's name: labelIds\.png"):
        gdsio.Reader(images, field={"mask": masks})


def test_a_suffix_that_could_be_part_of_another_images_name_is_refused(tmp_path):
    files = {"images/face.png": png(SMALL), "images/face_mask.png": png(SMALL)}
    write_files(tmp_path, files | {"masks/face_mask.png": png(SMALL)})
    with pytest.raises(gdsio.UsageError, match="name them all in one way"):
        gdsio.Reader(tmp_path / "images", field={"mask": tmp_path / "masks"})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"masks": ["nothing"]}, "masks names nothing, but the samples have only the fields"),
        ({"masks": ["jpg"]}, "masks names jpg, but the samples have only the fields cls, pair, seg"),
        ({"masks": ["seg", "seg"]}, "masks must be distinct names"),
        ({"masks": ["seg", "SEG"]}, "one field twice"),
        ({"masks": True}, "masks must be distinct names"),
        ({"masks": ["seg"], "pairs": ["seg"]}, "both masks and pairs"),
        ({"pairs": {"pair": 0.25}}, "the lower is the image"),
        ({"mask_fill": 0.5}, "mask_fill must be a whole number"),
        ({"views": [{"masks": ["seg"]}]}, "masks is for all views"),
    ],
)
def test_wrong_options(tmp_path, options, message):
    shard = write_tar(tmp_path / "a.tar", labelled(2))
    with pytest.raises(gdsio.UsageError, match=message), gdsio.Reader(shard, **options, **CPU) as reader:
        list(reader)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        (None, "fields must have the names in masks and pairs"),
        ({"m": []}, "the mask m has 0 files for 1 images"),
        ({"m": [SMALL]}, "the mask m: image 0 is a ndarray"),
    ],
)
def test_wrong_fields_for_a_decoder(fields, message):
    with pytest.raises(gdsio.UsageError, match=message):
        decode([png(SMALL)], fields, masks=["m"], **CPU)
