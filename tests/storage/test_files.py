"""Writing that is interrupted, and files that are not what they should be."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
import xarray as xr

import pm_mle as mle
from tests.storage.kinds import counts, rows


@pytest.fixture(scope="module")
def fit():
    return mle.fit(mle.gaussian("y ~ x + text", rows()))


@pytest.fixture
def path(fit, tmp_path):
    mle.save(fit, tmp_path / "fit.nc")
    return tmp_path / "fit.nc"


@pytest.mark.parametrize("step", [(Path, "write_bytes"), (os, "fsync"), (os, "replace")])
@pytest.mark.parametrize(
    ("cause", "seen"),
    [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(28, "No space left"), mle.Error)],
)
def test_an_interrupted_save_leaves_the_old_file(fit, path, monkeypatch, step, cause, seen):
    before = path.read_bytes()

    def interrupted(*arguments, **options):
        (draft,) = set(path.parent.iterdir()) - {path}
        draft.write_text("half")
        raise cause

    monkeypatch.setattr(*step, interrupted)
    with pytest.raises(seen):
        mle.save(fit, path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_a_process_that_dies_while_writing_leaves_the_old_file(path):
    before = path.read_bytes()
    code = (
        "import os, sys; from pm_mle.core.atomic import replacing\n"
        "with replacing(sys.argv[1]) as draft: draft.write_text('half'); os._exit(9)"
    )
    assert subprocess.run([sys.executable, "-c", code, path], check=False).returncode == 9
    assert path.read_bytes() == before


def test_saving_follows_a_link_and_keeps_permissions(fit, path):
    ordinary = path.with_name("ordinary")
    ordinary.touch()
    assert path.stat().st_mode == ordinary.stat().st_mode
    path.chmod(0o600)
    (link := path.with_name("latest.nc")).symlink_to(path)
    mle.save(fit, link)
    assert link.is_symlink()
    assert path.stat().st_mode & 0o777 == 0o600


def test_bad_arguments(fit, tmp_path):
    for call, message in [
        (lambda: mle.save(fit, tmp_path / "absent" / "fit.nc"), "there is no folder"),
        (lambda: mle.save(fit, tmp_path), "names a folder"),
        (lambda: mle.save(fit, None), "path must be"),
        (lambda: mle.save(tmp_path / "fit.nc", fit), "the result of mle.fit"),
        (lambda: mle.save(fit, tmp_path / "fit.nc", idata={}), "must be a DataTree"),
        (lambda: mle.load(tmp_path / "absent.nc"), "no such file"),
        (lambda: mle.load(tmp_path), "not a file"),
    ]:
        with pytest.raises(mle.Error, match=message):
            call()
    assert not list(tmp_path.iterdir())


def test_a_file_cut_anywhere_is_truncated(path):
    whole = path.read_bytes()
    for length in (0, 5, 40, 1000, len(whole) // 2, len(whole) - 200, len(whole) - 1):
        path.write_bytes(whole[:length])
        with pytest.raises(mle.DataError, match="truncated"):
            mle.load(path)


def test_any_changed_byte_is_noticed(path):
    whole = path.read_bytes()
    for place in [*np.linspace(0, len(whole) - 1, 150).astype(int), len(whole) - 70]:
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
        with pytest.raises(mle.DataError, match="damaged"):
            mle.load(path)


def test_foreign_files(path):
    for write in (
        lambda: path.write_text("x,y\n1,2\n"),
        lambda: path.write_bytes(pickle.dumps({"a": 1})),
        lambda: xr.Dataset({"a": ("b", [1.0])}).to_netcdf(path, engine="scipy"),
        lambda: xr.DataTree.from_dict({"posterior": xr.Dataset()}).to_netcdf(path),
    ):
        write()
        with pytest.raises(mle.DataError, match=r"not a fit that mle\.save wrote"):
            mle.load(path)


def test_a_newer_format(path):
    with h5py.File(path, "r+") as file:
        file.attrs["pm_mle_format_version"] = 2
    with pytest.raises(mle.DataError, match=r"version 2, which is newer .* Upgrade"):
        mle.load(path)


def test_another_program_may_copy_or_extend_the_file_but_not_change_the_fit(fit, path):
    xr.Dataset({"note": ("line", [1, 2])}).to_netcdf(path, "a", group="mine", engine="h5netcdf")
    xr.load_datatree(path).to_netcdf(copy := path.with_name("copy.nc"))
    assert repr(mle.load(path)) == repr(mle.load(copy)) == repr(fit)
    with h5py.File(path, "r+") as file:
        file["pm_mle/float64"][0] += 1
    with pytest.raises(mle.DataError, match="damaged"):
        mle.load(path)


def test_xarray_reads_the_fit(fit, path):
    tree = xr.load_datatree(path)
    assert tree.attrs["pm_mle_format_version"] == 1
    assert tree.attrs["aic"] == fit.aic
    for name, group in fit.to_datatree().children.items():
        xr.testing.assert_equal(tree[name].to_dataset(), group.to_dataset())


def test_only_the_columns_in_use_are_stored(tmp_path):
    data = rows().assign(hospital=lambda d: "ward-" + d["site"].astype(str))
    data.loc[0, "x"] = np.nan
    fit = mle.fit(mle.gaussian("y ~ x", data), clusters="hospital")
    mle.save(fit, path := tmp_path / "fit.nc")
    stored = path.read_bytes()
    assert data["x"][1].tobytes() in stored
    for private in (b"patient-", b"ward-", data["z"][1].tobytes(), data["y"][0].tobytes()):
        assert private not in stored
    np.testing.assert_allclose(mle.load(path).cov(clusters="hospital"), fit.cov(), rtol=1e-12)


def test_a_hand_written_model_stores_no_covariates(tmp_path):
    mle.save(mle.fit(counts()), path := tmp_path / "fit.nc")
    assert rows()["z"][1].tobytes() not in path.read_bytes()
