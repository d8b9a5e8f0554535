"""What `fit` does under the distances that compare a row's values with each other."""

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from somatlas import load, plot
from somatlas.cli import app


@pytest.mark.parametrize("metric", ["correlation", "braycurtis", "tanimoto", "dtw"])
def test_columns_stay_as_they_are(metric, rng, tmp_path, monkeypatch):
    monkeypatch.setattr(plot, "save_all", lambda *_, **__: [])
    monkeypatch.chdir(tmp_path)
    pd.DataFrame(np.exp(rng.normal(0, 2, (150, 6))), columns=list("abcdef")).to_parquet("t.parquet")
    result = CliRunner().invoke(app, f"fit t.parquet --out out --metric {metric}".split())
    assert result.exit_code == 0, result.output
    som = load("out/model.som").som_
    assert (som.metric, som.scale, som.log) == (metric, None, None)
