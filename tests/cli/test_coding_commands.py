"""The sparse-coding options of ``dlms fit`` and ``dlms encode``."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from dlms_dist import DictionaryLearning, load, open_store, sparse_encode
from tests.commands import snapshot


def test_fit_with_the_lasso_and_go_on(dlms, rows):
    X = rows[0]
    np.save("atoms.npy", X[:7])
    penalty = "--alpha 0.5 --l2 0.1 --positive-code --positive-dict"
    dlms(f"fit rows.npy --method dictionary --start atoms.npy {penalty} --max-iter 2")
    options = {"positive_code": True, "positive_dict": True, "max_iter": 2, "random_state": 0}
    expected = DictionaryLearning(alpha=0.5, l2=0.1, dict_init=X[:7], **options).fit(X)
    assert_array_equal(load("model.zarr").dictionary_, expected.dictionary_)
    dlms("fit rows.npy --start model.zarr --out warm.zarr")
    assert_allclose(load("warm.zarr").objective_[0], expected.objective_[-1])
    assert "seen 480 items" in dlms("fit rows.npy --start model.zarr --partial --out more.zarr")
    assert_array_equal(load("more.zarr").dictionary_, expected.partial_fit(X).dictionary_)


def test_a_warm_start_makes_images_into_rows_as_before(dlms, photos):
    dlms("fit photos --size 6 --components 4 --alpha 9 --pairs pairs.csv")
    dlms("fit photos --start model.zarr --pairs pairs.csv --out warm.zarr")
    assert_allclose(load("warm.zarr").objective_[0], load("model.zarr").objective_[-1], rtol=1e-4)
    dlms("fit photos --start model.zarr --size 8 --out other.zarr", "says how images become rows")


def test_encode_with_other_options_and_decode(dlms, rows):
    X, known = rows[0], np.random.default_rng(0).random(rows[0].shape) < 0.8
    np.save("known.npy", known)
    np.save("holed.npy", np.where(known, X, np.nan))
    dlms("fit rows.npy --method dictionary --atoms 20 --max-iter 1")
    atoms = load("model.zarr").dictionary_
    for command, options in {
        "rows.zarr --alpha 2 --l2 1 --positive-code": {"alpha": 2, "l2": 1, "positive": True},
        "rows.zarr --method omp --max-error 3": {"max_error": 3},
        "rows.zarr --nonzero 2 --mask known.npy": {
            "method": "ols",
            "n_nonzero_coefs": 2,
            "mask": known,
        },
        "holed.npy --mask nan --decode": {"method": "ols", "mask": known},
    }.items():
        dlms(f"encode model.zarr {command} --overwrite")
        codes = sparse_encode(X, atoms, **options).toarray()
        expected = codes @ atoms if "--decode" in command else codes
        assert_allclose(open_store("codes.zarr")[:], expected, atol=1e-4)


@pytest.mark.parametrize(
    ("command", "error"),
    [
        ("fit rows.npy --start model.zarr --overwrite", "model.zarr"),
        ("fit rows.npy --start model.zarr --method dictionary --out o", "needs --method dlms"),
        ("fit rows.npy --start absent.npy --out o", "absent.npy"),
        ("fit rows.npy --partial --out o", "dlms makes no use of --partial"),
        ("fit rows.npy --positive-dict --out o", "has no positive_dict"),
        ("fit rows.npy --alpha -1 --out o", "alpha must be a number at least 0"),
        ("encode model.zarr rows.npy --projection --alpha 1", "gives no sparse codes"),
        ("encode model.zarr rows.npy --mask nan", "DLMS takes no mask"),
        ("encode model.zarr rows.npy --alpha 1 --nonzero 2", "no method takes"),
    ],
)
def test_mistakes_get_one_line_and_write_nothing(dlms, rows, command, error):
    dlms("fit rows.npy --components 4 --max-iter 0")
    before = snapshot(".")
    dlms(command, error)
    assert snapshot(".") == before
