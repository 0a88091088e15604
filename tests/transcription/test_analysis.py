import numpy as np
import pandas as pd
import pytest
from scipy import stats

from speechrepro.core.inputs import FileCache
from speechrepro.core.significance import holm
from speechrepro.transcription.analysis import analyse
from speechrepro.transcription.effects import effect_size, effect_table, explained, permutation_p, standard_ranks
from speechrepro.transcription.groups import levels_of, metric_table
from speechrepro.transcription.scoring import compare
from speechrepro.transcription.sheet import read_sheet

WORDS = [f"{first}{second}" for first in ("ma", "pe", "lu", "so", "ri") for second in ("na", "to", "la", "ca", "me")]


def annotations(random, size=60):
    return pd.DataFrame(
        {
            "AQ": random.integers(0, 6, size).astype(float),
            "IB": random.integers(0, 6, size).astype(float),
            "quejios": random.random(size).round(2),
            "palo": random.choice(["soleá", "tangos", "tientos", "caña", "zambra", "alegrías"], size),
            "sex": random.choice(["male", "female"], size),
        }
    )


def run(path, spellings, **heard):
    sheet = read_sheet(path, FileCache(path.parent))
    frames = [sheet.songs.assign(model="m", condition=c, hypothesis=texts) for c, texts in heard.items()]
    return analyse(sheet, pd.concat(frames), dict.fromkeys(heard, ""), "es", spellings, frozenset({"mana"}), 500)


@pytest.mark.parametrize("cause", ["AQ", "quejios", "palo", "sex"])
def test_the_feature_that_causes_the_errors_ranks_first(cause, sheet_file, spellings):
    random = np.random.default_rng(1)
    sheet = annotations(random).assign(transcription=" ".join(WORDS * 2))
    harm = {"AQ": 1 - sheet.AQ / 5, "quejios": sheet.quejios, "palo": sheet.palo == "caña", "sex": sheet.sex == "male"}
    heard = [" ".join(np.where(random.random(50) < 0.15 + 0.4 * h, "eso", WORDS * 2)) for h in harm[cause]]
    effects = run(sheet_file(*sheet.to_dict("records")), spellings, original=heard)["transcription_effects"]
    assert effects.iloc[0][["rank", "feature", "significant"]].tolist() == [1, cause, True]
    assert effects["significant"].sum() == 1


def test_without_an_effect_about_one_run_in_twenty_reports_one():
    reported = 0
    for seed in range(200):
        random = np.random.default_rng(seed)
        wers = {model: pd.Series(random.lognormal(size=60).round()) for model in ("tiny", "base")}
        reported += effect_table(wers, annotations(random))["significant"].any()
    assert reported <= stats.binom.ppf(0.95, 200, 0.05)


def test_three_songs_give_pooled_rates_and_no_ranking(sheet_file, spellings):
    lyrics = {"mana pena luna sola": 1, "uno": 3, "": 5}
    path = sheet_file(*({"transcription": text, "AQ": quality} for text, quality in lyrics.items()))
    tables = run(path, spellings, original=["mana pena luna", "dos y tres", "gracias"], **{"clicks:5": ["", "", ""]})
    overall = tables["transcription"].query("feature == 'all'").set_index(["condition", "metric"])["value"]
    assert overall["original"][["wer", "wer_mean", "culture_recall"]].tolist() == [100 * 5 / 5, (25 + 300) / 2, 100]
    assert overall["clicks:5"][["wer", "wer_change", "culture_recall"]].tolist() == [100, 0, 0]
    np.testing.assert_array_equal(tables["recordings"]["wer"][:3], [25, 300, np.nan])
    np.testing.assert_array_equal(tables["transcription_features"]["CSl"], [0.25, 0, np.nan])
    assert tables["transcription_alignments"].iloc[:2, 3:5].to_numpy().tolist() == [
        ["hit", "mana pena luna"],
        ["deletion", "sola"],
    ]
    assert tables["transcription_confusions"][["reference", "count"]].to_numpy().tolist() == [["uno", 1]]
    effects = tables["transcription_effects"]
    assert effects["rank"].isna().all() and effects["note"].str.startswith("too few recordings").all()


@pytest.mark.parametrize("twin", [lambda f: 5 - f.IB, lambda f: f.IB.map(dict(enumerate("cafebd")))])
def test_features_that_move_together_stop_the_ranking(twin):
    features = annotations(np.random.default_rng(0)).assign(twin=twin)
    effects = effect_table({"m": features["IB"] + features["quejios"]}, features).set_index("feature")
    assert effects["rank"].isna().all()
    assert effects.loc["IB", "note"].startswith("moves together with twin")


def test_two_groupings_move_together_but_nested_ones_do_not():
    features = annotations(np.random.default_rng(0))
    features = features.assign(region=features["palo"].str.upper(), old=features["palo"].str[0].eq("t").astype("str"))
    notes = effect_table({"m": features["AQ"] + features["quejios"]}, features).set_index("feature")["note"]
    assert set(notes.index[notes.str.startswith("moves together")]) == {"palo", "region"}


def test_a_total_that_mirrors_its_part_leaves_the_part_ranked():
    features = annotations(np.random.default_rng(0)).assign(AQ=lambda f: 5 - f.AQ % 3, AQ_w=lambda f: 5 - f.AQ)
    effects = effect_table({"m": features["AQ_w"] + features["quejios"]}, features).set_index("feature")
    assert effects.loc["AQ_w", "rank"] == 1 and "follows its part AQ_w" in effects.loc["AQ", "note"]


def test_a_constant_wer_has_no_correlation():
    effects = effect_table({"m": pd.Series(np.zeros(60))}, annotations(np.random.default_rng(0)))
    assert effects["effect"].isna().all() and effects["note"].str.startswith("undefined").all()


def test_statistics_agree_with_scipy():
    random = np.random.default_rng(3)
    features = annotations(random)
    wer = (0.3 * features["AQ"] + 0.8 * (features["palo"] == "caña") + random.normal(size=60)).round()
    assert effect_size(features["AQ"], wer)[0] == pytest.approx(stats.spearmanr(features["AQ"], wer).statistic)
    kruskal = stats.kruskal(*(group for _, group in wer.groupby(features["palo"])))
    assert 59 * explained(features["palo"], standard_ranks(wer)) == pytest.approx(kruskal.statistic)
    assert permutation_p(features["palo"], wer, 20_000, 0) == pytest.approx(kruskal.pvalue, rel=0.4)
    assert holm(np.array([0.04, 0.01, 0.03])) == pytest.approx([0.06, 0.03, 0.06])


def test_a_group_effect_on_a_large_sheet_has_a_narrow_interval():
    sex = pd.Series(np.repeat(["male", "female"], 20_000))
    effect, low, high = effect_size(sex, 2 * (sex == "male") + np.random.default_rng(0).normal(size=len(sex)))
    assert effect - 0.01 < low < effect < high < effect + 0.01


def test_intervals_cover_the_true_rate_with_ten_recordings(spellings):
    random, empty = np.random.default_rng(0), compare("", "", spellings)[0]
    counts = {}
    for trial in range(300):
        words = random.integers(50, 200, 10)
        errors = random.binomial(words, random.beta(2, 3, 10))
        columns = {**empty, "words": words, "hits": words - errors, "substitutions": errors}
        counts[str(trial), "original"] = pd.DataFrame(columns)
    wer = metric_table(counts, pd.DataFrame(index=range(10)), 1000, {}).query("metric == 'wer'")
    assert 0.91 <= ((wer["ci_low"] <= 40) & (wer["ci_high"] >= 40)).mean() <= 0.99


def test_levels():
    assert list(levels_of(pd.Series([0, 0.07, 0.26, 1], name="CSl"))) == ["0", "(0, 0.1]", "(0.25, 0.5]", "(0.5, 1]"]
    assert list(levels_of(pd.Series([1.0, 5], name="quejios"))) == ["1", "5"]
    years = levels_of(pd.Series([*range(1950, 1958), np.nan], name="year"))
    assert years.value_counts().to_dict() == {f"{year} to {year + 1}": 2 for year in range(1950, 1958, 2)}
