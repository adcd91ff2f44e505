"""What the formats' specifications say of units, axes, signs, origins and absent chunks."""

import gzip
import json
import shutil
import sys
from pathlib import Path

import h5py
import mrcfile
import nibabel
import numcodecs
import numpy as np
import pytest
import tensorstore
import tifffile
import zarr
from hypothesis import given
from hypothesis import strategies as st

from bakeline.builders import config_util, dataset_builder
from bakeline.data import prediction
from bakeline.data.volumes import raw_files
from bakeline.errors import DataError
from bakeline.scripts.main import main
from tests.data.volumes.scenes import first, loader, nifti, numbered, step

XYZ = numbered((8, 6, 4)).astype(np.uint8)
LABELS, AFFINE = XYZ // 50, np.diag([0.5, 0.5, 2, 1])
PAIR = 'volume { image: "a.nii" labels: "b.nii" %s }'


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def values(path, *axes, **options):
    return prediction.open_volume(path, *axes, **options)[:]


@pytest.mark.parametrize("codes", ["LAS", "LPI", "ASR", "IRP"])
def test_nifti_is_turned_to_ras_with_its_partners_and_skeletons(codes):
    stored = nibabel.load(nifti(Path("a.nii"), XYZ, AFFINE, codes)).get_fdata()
    opened = prediction.open_volume("a.nii")
    np.testing.assert_array_equal(opened[1:7:2, ::-1, 3:][..., 0], XYZ[1:7:2, ::-1, 3:])
    np.testing.assert_array_equal(values("a.nii", as_stored=True)[..., 0], stored)
    assert opened.voxel_size == (500, 500, 2000)

    nibabel.save(nibabel.Nifti1Image((stored == 40).astype("u1"), None), "b.nii")
    np.savez("s.npz", points=np.argwhere(stored == 40), ids=[1])
    for more in ("", 'skeletons: "s.npz"'):
        found = first(PAIR % more, step("bake_skeleton"))
        np.testing.assert_array_equal(found["instance_labels"], XYZ == 40)
        np.testing.assert_array_equal(found["skeleton_points"], np.argwhere(XYZ == 40))
    old = first(PAIR % "as_stored: true", step("bake_skeleton"))
    np.testing.assert_array_equal(old["skeleton_points"], np.argwhere(stored == 40))
    for flags, wanted in (([], XYZ), (["--as_stored", "--overwrite"], stored)):
        assert (
            main(
                [
                    "convert",
                    "--format=volume",
                    "--images=a.nii",
                    "--labels=b.nii",
                    "--output=c.tfrecord",
                    *flags,
                ]
            )
            == 0
        )
        (record,) = dataset_builder.build(config_util.read_input_reader("c.config"))
        np.testing.assert_array_equal(record["image"][..., 0], wanted)


@pytest.mark.parametrize("field", ["labels", "mask", "channel"])
@pytest.mark.parametrize("cell", [(0, 3), (0, 1), (2, 2)], ids=["origin", "direction", "spacing"])
def test_nifti_partners_on_other_grids_are_refused(field, cell):
    volume = f'volume {{ channel: "a.nii" {field}: "b.nii" %s }}'
    nifti(Path("a.nii"), XYZ, AFFINE)
    for amount in (1e-5, 0.2):
        (affine := AFFINE.copy())[cell] += amount
        nifti(Path("b.nii"), LABELS, affine)
        assert first(volume % ("as_stored: true" * (amount > 0.1)))
    with pytest.raises(DataError, match=r"different grids.*set as_stored"):
        loader(volume % "")


def test_nifti_units():
    for name, unit, scale in (
        ("a.nii", "micron", 1),
        ("b.nii", "meter", 1e-6),
        ("c.nii", "unknown", 1),
    ):
        image = nibabel.Nifti1Image(LABELS, np.diag([0.5 * scale, 0.5 * scale, 2 * scale, 1]))
        image.header.set_xyzt_units(unit)
        nibabel.save(image, name)
    assert prediction.open_volume("c.nii").voxel_size == (500, 500, 2000)
    for volume in (PAIR % "", PAIR.replace("b.nii", "c.nii") % ""):
        assert first(volume)["voxel_size"].tolist() == [0.5, 0.5, 2]
    assert first('volume { image: "c.nii" voxel_size: [0.5, 0.5, 2] }')["voxel_size"][2] == 2
    with pytest.raises(DataError, match=r"c\.nii: .* microns"):
        loader('volume { image: "c.nii" }', step("resample_volume", "voxel_size: [50, 50, 50]"))


@pytest.mark.parametrize("name", ["b.nii", "b.nii.gz"])
def test_nifti_slopes(name):
    nifti(Path("a.nii"), XYZ)
    for array, dtype in ((LABELS * 7.0, "i2"), (XYZ - 100.25, ">i2")):
        image = nibabel.Nifti1Image(
            array, np.eye(4), nibabel.Nifti1Header(endianness=np.dtype(dtype).str[0])
        )
        image.set_data_dtype(dtype)
        nibabel.save(image, name)
        np.testing.assert_allclose(values(name)[..., 0], nibabel.load(name).get_fdata(), 1e-6, 1e-6)
        if array.min() == 0:
            np.testing.assert_array_equal(
                first(PAIR.replace("b.nii", name) % "")["instance_labels"], array
            )
    with pytest.raises(DataError, match="not a whole number"):
        first(PAIR.replace("b.nii", name) % "")


def test_a_gzip_of_several_members_is_read_and_a_wrong_checksum_is_not():
    content = nifti(Path("a.nii"), XYZ).read_bytes()
    packed = gzip.compress(content[:400]) + gzip.compress(content[400:])
    Path("a.nii.gz").write_bytes(packed + bytes(9))
    np.testing.assert_array_equal(values("a.nii.gz")[..., 0], XYZ)
    for damaged in (packed[:-8] + bytes(4) + packed[-4:], packed[:-20]):
        Path("a.nii.gz").write_bytes(damaged)
        with pytest.raises(DataError, match="damaged"):
            values("a.nii.gz")


@pytest.mark.parametrize(
    ("unit", "step_", "is_time"), [("msec", 1, True), (0, 2.5, True), (0, 1, False)]
)
def test_a_time_series_is_channels_only_on_request(unit, step_, is_time):
    image = nibabel.Nifti1Image(frames := np.stack([XYZ, LABELS], -1), np.eye(4))
    image.header.set_xyzt_units("mm", unit)
    image.header.set_zooms((1, 1, 1, step_))
    nibabel.save(image, "a.nii")
    if is_time:
        with pytest.raises(DataError, match="axes: XYZC"):
            loader('volume { image: "a.nii" }')
    volume = 'volume { image: "a.nii" %s }' % ('axes: "XYZC"' * is_time)
    np.testing.assert_array_equal(first(volume)["image"], frames)


def test_a_rounded_half_turn_and_an_unset_intercept_are_no_damage():
    header = nibabel.Nifti1Header()
    header.set_data_shape(XYZ.shape), header.set_data_dtype("u1"), header.set_data_offset(352)
    fields = {"quatern_b": 0.707108, "quatern_c": 0.707108, "scl_slope": 2, "scl_inter": np.nan}
    for name, value in (fields | {"qform_code": 1}).items():
        header[name] = value
    Path("a.nii").write_bytes(header.binaryblock + bytes(4) + XYZ.tobytes("F"))
    # That half turn swaps X and Y, and reverses Z.
    np.testing.assert_array_equal(values("a.nii")[..., 0], 2.0 * XYZ.swapaxes(0, 1)[..., ::-1])
    with prediction.Stitcher("b.nii") as stitcher:
        for batch in loader('volume { image: "a.nii" } grid { shape: [6, 8, 4] }'):
            stitcher.add(batch, batch["image"])
    assert nibabel.aff2axcodes(nibabel.load("b.nii").affine) == tuple("RAS")


def patched_mrc(array, patches):
    mrcfile.write("a.mrc", array.T.copy(), overwrite=True, voxel_size=10)
    with open("a.mrc", "r+b") as file:
        for offset, data in patches.items():
            file.seek(offset)
            file.write(np.asarray(data).tobytes())
    return values("a.mrc")[..., 0]


def test_mrc_signs_and_old_headers():
    signed, imod = XYZ.view(np.int8), 1146047817
    np.testing.assert_array_equal(patched_mrc(signed, {}), signed)
    np.testing.assert_array_equal(patched_mrc(signed, {152: np.int32([imod, 1])}), signed)
    np.testing.assert_array_equal(patched_mrc(signed, {152: np.int32([imod, 4])}), XYZ)
    np.testing.assert_array_equal(patched_mrc(signed, {76: np.float32([1, 192])}), XYZ)
    for dtype in ("<i2", ">f4"):
        np.testing.assert_array_equal(patched_mrc(XYZ.astype(dtype), {208: np.int64(0)}), XYZ)
    with pytest.raises(DataError, match="complex numbers"):
        patched_mrc(XYZ.astype("c8"), {})


def test_an_mrc_file_without_an_origin_is_placed_by_its_first_voxels_numbers():
    def write(name, array, **fields):
        with mrcfile.new(name, array.T.copy(), overwrite=True) as file:
            file.voxel_size = 2
            for field, value in fields.items():
                file.header[field] = value

    volume = 'volume { image: "a.mrc" labels: "b.mrc" }'
    write("a.mrc", XYZ, nxstart=-4, nystart=3)
    write("b.mrc", LABELS, origin=(-8, 6, 0))
    np.testing.assert_array_equal(first(volume)["instance_labels"], LABELS)
    write("b.mrc", LABELS, nxstart=-4, nystart=2)
    with pytest.raises(DataError, match=r"origin at 0\.0006 along Y"):
        loader(volume)


def ome(name, array, scale=(2, 1, 1), unit="micrometer", **more):
    group = zarr.open_group(name, mode="w", zarr_format=2)
    group.create_array("0", data=array.T.copy())
    changes = [{"type": kind, kind: v} for kind, v in {"scale": scale, **more}.items()]
    axes = [{"name": axis, "type": "space", "unit": unit} for axis in "zyx"]
    level = {"path": "0", "coordinateTransformations": changes}
    group.attrs["multiscales"] = [{"axes": axes, "datasets": [level]}]


def test_other_partners_must_agree_in_spacing_and_origin():
    volume = 'volume { image: "a.zarr" labels: "b.zarr" %s }'
    ome("a.zarr", XYZ)
    ome("b.zarr", LABELS, (2e6, 1e6, 1e6), "picometer", translation=(0, 0, 0))
    assert first(volume % "")["voxel_size"].tolist() == [1, 1, 2]
    ome("b.zarr", LABELS, translation=(0, 3, 0))
    with pytest.raises(DataError, match="origin at 0 along Y"):
        loader(volume % "")
    ome("b.zarr", LABELS, (3, 1, 1))
    with pytest.raises(DataError, match="true spacing as voxel_size"):
        loader(volume % "")
    assert first(volume % "voxel_size: [1, 1, 2]") and first(volume % "as_stored: true")


COSEM = {"axes": ["z", "y", "x"], "scale": [400, 200, 100], "units": ["nm"] * 3}
PIXEL = {"pixelResolution": {"dimensions": [0.05, 0.1, 0.4], "unit": "um"}}


@pytest.mark.parametrize(
    ("group", "level"),
    [
        ({}, PIXEL | {"downsamplingFactors": [2, 2, 1]}),
        (PIXEL | {"scales": [[1, 1, 1], [2, 2, 1]]}, {}),
        ({"resolution": [50, 100, 400], "units": ["nm"] * 3}, {"downsamplingFactors": [2, 2, 1]}),
        ({"multiscales": [{"datasets": [{"path": "s1", "transform": COSEM}]}]}, PIXEL),
        ({}, {"transform": COSEM}),
    ],
)
def test_n5_levels(group, level):
    spec = {"driver": "n5", "kvstore": f"file://{Path.cwd()}/a.n5/s1/", "metadata": level}
    tensorstore.open(spec, create=True, dtype=XYZ.dtype, shape=XYZ.shape).result()[...] = XYZ
    Path("a.n5/attributes.json").write_text(json.dumps(group))
    assert prediction.open_volume("a.n5/s1").voxel_size == pytest.approx((0.1, 0.2, 0.4))
    np.testing.assert_array_equal(values("a.n5/s1")[..., 0], XYZ)


def test_sound_stores_are_read_or_their_codec_is_named(monkeypatch):
    nested = {"chunks": (2, 3, 4), "chunk_key_encoding": {"name": "v2", "separator": "/"}}
    zarr.create_array("a.zarr", data=XYZ.T, zarr_format=2, **nested)
    metadata = json.loads((path := Path("a.zarr/.zarray")).read_text())
    del metadata["dimension_separator"]
    path.write_text(json.dumps(metadata))
    zarr.create_array("b.zarr", data=XYZ.T, zarr_format=2, compressors=numcodecs.LZ4())
    for name in ("a.zarr", "b.zarr"):
        np.testing.assert_array_equal(
            first(f'volume {{ image: "{name}" }}', "strict: true")["image"][..., 0], XYZ
        )
    monkeypatch.setitem(sys.modules, "zarr", None)
    with pytest.raises(DataError, match=r"lz4.*install the zarr package"):
        values("b.zarr")
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("raw", (2, 2, 2), "u1", compression=399, allow_unknown_filter=True)
    with pytest.raises(DataError, match=r"filter 399.*hdf5plugin"):
        values("a.h5")


@pytest.mark.parametrize("options", [{}, {"shards": (2, 6, 8)}])
def test_an_absent_chunk_is_the_fill_value_and_only_an_image_complains(caplog, options):
    for name in ("a.zarr", "b.zarr"):
        zarr.create_array(name, data=XYZ.T, chunks=(2, 3, 4), fill_value=9, **options)
    volume = 'volume { image: "a.zarr" labels: "b.zarr" }'
    shutil.rmtree("b.zarr/c/1")
    assert (first(volume, "strict: true")["instance_labels"][:, :, 2:] == 9).all()
    assert "chunks" not in caplog.text
    shutil.rmtree("a.zarr/c/1")
    assert first(volume) and "50% of a.zarr" in caplog.text
    with pytest.raises(DataError, match="is strict"):
        loader(volume, "strict: true")
    shutil.rmtree("a.zarr/c")
    with pytest.raises(DataError, match="has no chunks"):
        loader(volume)


@pytest.mark.parametrize("attributes", [{"axes": None}, {"resolution": ["low", "low", "high"]}])
def test_attributes_of_no_known_convention_are_no_damage(caplog, attributes):
    zarr.create_array("a.zarr", data=XYZ.T.copy(), attributes=attributes)
    np.testing.assert_array_equal(values("a.zarr")[..., 0], XYZ)
    assert "Give its axes and voxel size" in caplog.text


def test_a_big_endian_tiff_is_read_in_place():
    tifffile.imwrite("a.tif", XYZ.T.astype("u2"), byteorder=">", photometric="minisblack")
    np.testing.assert_array_equal(prediction.open_volume("a.tif")[2:5, 1:][..., 0], XYZ[2:5, 1:])


@pytest.mark.parametrize("order", "CF")
def test_any_box_of_a_raw_file_is_numpys(order):
    array = np.asarray(numbered((12, 3, 11, 1100)), order=order)
    np.save("a.npy", array)
    stored = raw_files.open_npy("a.npy")

    @given(
        st.tuples(
            *(
                st.integers(0, n - 1) | st.slices(n).filter(lambda s: (s.step or 1) > 0)
                for n in array.shape
            )
        )
    )
    def check(box):
        np.testing.assert_array_equal(stored.read(box), array[box], strict=True)

    check()


def test_nifti_2_with_an_extension_under_a_wrong_suffix():
    image = nibabel.Nifti2Image(XYZ, AFFINE)
    image.header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", b"a note"))
    nibabel.save(image, "a.nii.gz")
    np.testing.assert_array_equal(values(Path("a.nii.gz").rename("a.nii"))[..., 0], XYZ)
