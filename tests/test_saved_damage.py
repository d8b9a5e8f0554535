"""A file whose tensors have another name, dtype or shape is refused, in every format version."""

import json
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from saved_cases import CASES, SAVED

from somatlas import SOMClassifier, load
from somatlas.storage import version_1


def read(path):
    """Return a safetensors file's header, and the bytes of its tensors."""
    content = path.read_bytes()
    end = 8 + int.from_bytes(content[:8], "little")
    return json.loads(content[8:end]), content[end:]


def write(path, header, data):
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)
    return path


def misreadings(tensor):
    """Yield other dtypes and shapes that fill as many bytes."""
    shape = tensor["shape"]
    yield from ({"dtype": dtype} for dtype in ("F64", "I64", "U64"))
    for dtype, parts in (("F32", 2), ("BF16", 4), ("F8_E5M2", 8)):
        yield {"dtype": dtype, "shape": [*shape[:-1], shape[-1] * parts]}
    swapped = [*shape[:2][::-1], *shape[2:]]
    yield from ({"shape": new} for new in (swapped, shape[::-1], [*shape, 1], [math.prod(shape)]))


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("name", CASES)
def test_every_changed_dtype_or_shape_is_refused(name, version, tmp_path):
    path = SAVED / "v1" / f"{name}.som"
    if version == 2:
        load(path).save(path := tmp_path / "new.som")
    header, data = read(path)
    assert type(load(write(tmp_path / "m.som", header, data))).__name__ == name
    # The first map of a tree stands for the rest.
    keys = [key for key in header if "maps." not in key or "maps.0." in key]
    for key in set(keys) - {"__metadata__"}:
        for change in misreadings(header[key]):
            if (tensor := header[key] | change) != header[key]:
                with pytest.raises(ValueError, match="damaged"):
                    load(write(tmp_path / "m.som", header | {key: tensor}, data))


@pytest.fixture
def saved(tmp_path):
    SOMClassifier().fit([[0], [1]], [0.0, 1.0]).save(tmp_path / "m.som")
    return read(tmp_path / "m.som")


@pytest.mark.parametrize("version", ["1", "2"])
def test_claiming_version_1_does_not_get_round_the_checksum(version, saved, tmp_path):
    header, data = saved
    assert header["__metadata__"]["format_version"] == "2"
    header["__metadata__"]["format_version"] = version
    header["SOMClassifier.fitted.classes"]["dtype"] = "I64"  # which nothing else could tell
    with pytest.raises(ValueError, match="damaged: its checksum"):
        load(write(tmp_path / "m.som", header, data))


def test_names_are_under_the_checksum(saved, tmp_path):
    header, data = saved
    header["SOMClassifier.fitted.classez"] = header.pop("SOMClassifier.fitted.classes")
    with pytest.raises(ValueError, match="damaged: its checksum"):
        load(write(tmp_path / "m.som", header, data))


@given(choices=st.data())
def test_a_changed_bit_is_refused_or_changes_nothing(choices, tmp_path):
    load(SAVED / "v1" / "SOM.som").save(path := tmp_path / "m.som")
    good, content = read(path), bytearray(path.read_bytes())
    content[choices.draw(st.integers(0, len(content) - 1))] ^= 1 << choices.draw(st.integers(0, 7))
    path.write_bytes(content)
    try:
        load(path).save(path)
    except ValueError as error:
        assert str(path) in str(error)  # noqa: PT017
    else:
        assert read(path) == good


def test_integer_classes_of_version_1_are_not_read_as_floats():
    fitted = {"neurons": np.arange(2), "probabilities": np.ones((3, 2)), "classes": np.arange(2)}
    version_1.check_tensors({"class": "SOMClassifier", "fitted": fitted})
    fitted["classes"] = fitted["classes"].view(np.float64)
    with pytest.raises(ValueError, match="classes"):
        version_1.check_tensors({"class": "SOMClassifier", "fitted": fitted})
