import io
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.metrics import adjusted_rand_score
from typer.testing import CliRunner

from somatlas import SOM, HierarchicalSOM, SOMClassifier, SOMOutlierDetector, load
from somatlas.cli import app
from somatlas.cli.columns import select_features
from somatlas.tables import Options, Table, batches

N = 240
GROUP = np.arange(N) % 2


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(command, code=0):
    result = CliRunner().invoke(app, command.split())
    assert result.exit_code == code, result.output
    return result


def fit(table, options=""):
    table.to_csv("t.csv", index=False)
    return " ".join(run(f"fit t.csv --out out --force {options}").stdout.split())


def predict(model, table):
    table.to_csv("new.csv", index=False)
    result = run(f"predict {model} new.csv")
    return pd.read_csv(io.StringIO(result.stdout)), result.stderr


def used(table, *forced):
    table.to_csv("t.csv", index=False)
    chosen = np.ones(len(table), bool)
    return select_features(Table(Path("t.csv"), Options()), chosen, {}, forced)


def answers(rng, count):
    usual = np.where(GROUP, "often", "never")
    return pd.DataFrame(
        {f"q{i}": np.where(rng.random(N) < 0.1, "=maybe", usual) for i in range(count)}
    )


def test_a_survey_gives_its_groups_and_names_their_levels(rng):
    table = answers(rng, 6).assign(
        desk=rng.choice([3, 5, 40, 44], N), name=[f"p{i}" for i in range(N)]
    )
    printed = fit(table)
    for text in ("q0 (=maybe | never | often)", "name (ids or free text)", "desk (few values"):
        assert text in printed
    assert "% (0%)" in printed
    assert adjusted_rand_score(GROUP, pd.read_csv("out/rows.csv")["cluster"]) > 0.95
    clusters = pd.read_csv("out/clusters.csv")
    assert set(clusters["q0"]) == {"never", "often"}
    assert np.allclose(clusters[["q0==maybe", "q0=never", "q0=often"]].sum(axis=1), 1)
    assert set(pd.read_csv("out/neurons.csv")["q0"]) <= {"'=maybe", "never", "often"}


def test_text_is_used_only_where_it_has_a_pattern_and_is_most_of_the_table(rng):
    def text_used(table, *forced):
        return list(used(table, *forced).features.categories)

    numbers = pd.DataFrame(rng.normal(size=(N, 5)), columns=list("abcde"))
    noise = pd.DataFrame({f"t{i}": rng.choice(list("xyz"), N) for i in range(6)})
    assert text_used(numbers[["a"]].join(noise)) == []
    assert text_used(numbers[["a"]].join(noise), "t1") == ["t1"]
    assert text_used(numbers.join(answers(rng, 5))) == []
    assert text_used(numbers.join(answers(rng, 6)).join(noise)) == [f"q{i}" for i in range(6)]
    assert text_used(noise) == list(noise)


def test_ids_cannot_be_used(rng):
    with pytest.raises(ValueError, match="too many different values"):
        used(answers(rng, 1).assign(name=[f"p{i}" for i in range(N)]), "name")


def test_spellings_are_one_level_and_an_unknown_one_warns_once(rng, monkeypatch):
    sex = np.resize(["Male", "Female", "Male", "Female", "male ", " FEMALE", "NA", "n/a"], N)
    table = pd.DataFrame({"x": rng.normal(size=N), "sex": sex, "paid": GROUP == 1})
    printed = fit(table, "--use sex,paid")
    assert "sex (Female | Male), paid (False | True)" in printed
    assert "sex (60)" in printed
    retyped = table.assign(sex=table["sex"].str.upper(), paid=np.where(GROUP, "yes", "No"))
    rows, warned = predict("out", retyped)
    assert list(rows["neuron"]) == list(pd.read_csv("out/rows.csv")["neuron"])
    assert not warned
    monkeypatch.setattr(batches, "BATCH_CELLS", 100)
    pl.DataFrame({"x": [0.0] * N, "sex": ["other", "?"] * (N // 2), "paid": True}).write_parquet(
        "new.parquet"
    )
    assert run("predict out new.parquet").stderr == (
        "Warning: Column 'sex' has levels that the model has not seen, in 120 rows: 'other'. "
        "They count as missing values.\n"
    )


def test_skewed_columns_are_matched_by_logarithms(rng):
    table = pd.DataFrame({"Fe": rng.lognormal(3, 1.5, N), "pH": rng.normal(7, 1, N)})
    assert "Matched by their logarithms: Fe Results" in fit(table)
    assert pd.read_csv("out/neurons.csv")["Fe"].max() > 50
    assert "logarithms: pH Results" in fit(table, "--log ph")
    assert "logarithms" not in fit(table, "--log none")
    assert "logarithms" not in fit(table, "--scale none")
    (-table).to_csv("t.csv", index=False)
    assert "--log 'Fe' has negative" in run("fit t.csv --out new --log Fe", 1).stderr


@pytest.fixture
def mixed(rng):
    return pd.DataFrame(
        {
            "x": rng.lognormal(size=N) + 5 * GROUP,
            "region": rng.choice(["NA", "EU", "eu"], N),
            "paid": rng.random(N) < 0.5,
            "class": pd.Categorical(rng.choice([1, 2, 30], N)),
            "size": pd.Categorical(rng.choice(list("SML"), N), list("SML"), ordered=True),
            "blank": np.nan,
        }
    )


@pytest.mark.parametrize("named", [True, False])
def test_a_model_from_python_gets_its_own_levels(mixed, named):
    X = mixed if named else mixed.set_axis(range(6), axis=1)
    som = SOM((5, 5), log=[X.columns[0]]).fit(X)
    som.save("m.som")
    rows, warned = predict("m.som", mixed)
    assert list(rows["neuron"]) == list(som.predict(X))
    assert not warned


def test_other_estimators_take_categories(mixed):
    HierarchicalSOM(max_depth=1).fit(mixed).save("m.som")
    assert list(predict("m.som", mixed)[0]["leaf"]) == list(load("m.som").predict(mixed))
    SOMClassifier().fit(mixed, GROUP).save("m.som")
    assert list(predict("m.som", mixed)[0]["som_class"]) == list(load("m.som").predict(mixed))
    SOMOutlierDetector().fit(mixed).save("m.som")
    assert set(predict("m.som", mixed)[0]["outlier_feature"].dropna()) <= set(mixed)


def test_a_whole_layer_may_be_absent_but_no_part_of_one(mixed):
    som = SOM((5, 5), layers={"answers": ["region", "paid"]}).fit(mixed)
    som.save("m.som")
    rest = mixed.drop(columns=["region", "paid"])
    rows, _ = predict("m.som", rest.drop(columns="blank"))
    assert list(rows["neuron"]) == list(som.predict(rest))
    mixed.drop(columns="paid").to_csv("new.csv", index=False)
    assert "no column 'paid'" in run("predict m.som new.csv", 1).stderr


@pytest.mark.parametrize("command", ["sensor --target y", "monitor"])
def test_a_plant_takes_text_when_asked(command, rng):
    grade, x = rng.choice(["A", "B"], N), rng.normal(size=N)
    table = pd.DataFrame({"grade": grade, "x": x, "y": x + 5 * (grade == "A")})
    table.to_csv("t.csv", index=False)
    assert "grade (A | B)" in run(f"{command} t.csv --use grade --lags 0,1 --out out").stdout
    rows, _ = predict("out", table)
    assert list(rows["neuron"]) == list(pd.read_csv("out/rows.csv")["neuron"])
    if "prediction" in rows:
        assert (rows["prediction"] - table["y"]).std() < 0.5
