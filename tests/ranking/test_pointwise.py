"""What the rating models do beyond the suite that every ranker passes."""

import numpy as np
import pytest
from planted import numbers, planted, profile_of, training_data

from toprecs import evaluate
from toprecs.ranking.models import timesvdpp
from toprecs.ranking.registry import model_type
from toprecs.ranking.training import bins, descent
from toprecs.ranking.training.ridge import ridge

NAMES = ["mf", "svdpp", "timesvdpp", "trustsvd", "fm", "ordrec", "rbm"]
NAMES += ["pmf", "coclustering", "ccpmf", "nhpmf", "mfcc"]
EVENTS = planted()
FAN = {"i0": 5, "i3": 4, "i6": 5, "i1": 1, "i2": 2, "i4": 1}
ITEMS = [f"i{item}" for item in range(10, 20)]
DAY, START = 86_400, 1.5e9


def fit(name, events=EVENTS, options=None, **extras):
    return model_type(name)(**options or {}).fit(training_data(events, **extras))


def predict(model, ratings, items=ITEMS, user=None):
    return model.predict(profile_of(model, ratings, user), numbers(model, items))


def rate(user, item, rating, time=0.0):
    return {"user": f"u{user}", "item": f"i{item}", "rating": float(rating), "time": float(time)}


@pytest.mark.parametrize(("rows", "columns"), [(0, 3), (1, 5), (7, 33), (300, 33), (50, 101)])
def test_ridge_solves_the_normal_equations(rows, columns):
    rng = np.random.default_rng(rows)
    design = rng.normal(0, 0.3, (rows, columns)).astype(np.float32)
    targets, penalties = rng.normal(size=rows), rng.uniform(1, 10, columns).astype(np.float32)
    exact = np.linalg.solve(design.T @ design + np.diag(penalties), design.T @ targets)
    np.testing.assert_allclose(ridge(design, targets, penalties), exact, atol=2e-3)


def test_shuffling_keeps_each_users_rows_and_reaches_every_order():
    rng, item = np.random.default_rng(0), np.arange(3000, dtype=np.int32)
    rows = descent.shuffled(np.arange(0, 3001, 3), item, item * 2.0, rng)
    assert np.array_equal(rows.item // 3, item // 3)
    assert np.array_equal(rows.value, rows.origin * 2)
    _, counts = np.unique(rows.item.reshape(-1, 3) % 3, axis=0, return_counts=True)
    assert len(counts) == 6
    assert counts.min() > 120


@pytest.mark.parametrize("count", [0, 5, 100_003])
def test_an_epoch_visits_every_user_once(count):
    order = descent.user_order(count, np.random.default_rng(0))
    assert np.array_equal(np.sort(order), np.arange(count))


def test_grades_are_the_ratings_or_a_few_bins_of_them():
    assert bins.grades_of(np.array([4, 0.5, 4, 100])).tolist() == [0.5, 4, 100]
    ratings = np.random.default_rng(0).uniform(-10, 10, 1000)
    grades = bins.grades_of(ratings)
    assert len(grades) == bins.MAX_GRADES
    closest = np.abs(ratings[:, None] - grades).argmin(1)
    assert np.array_equal(bins.nearest_grade(grades, ratings), closest)


def test_periods_hold_equal_shares_and_no_undated_rating():
    times = np.append(np.zeros(5), np.arange(1.0, 13) ** 3)
    starts = bins.period_starts(times, 3)
    assert bins.period_of(starts, times).tolist() == [-1] * 5 + [0] * 4 + [1] * 4 + [2] * 4
    assert bins.period_of(starts, 1e12) == 2
    assert bins.period_of(bins.period_starts(np.zeros(3), 3), 1e9) == -1


@pytest.mark.parametrize("name", NAMES)
def test_a_change_of_scale_changes_only_the_units(name):
    events = [event | {"rating": 64 * event["rating"] - 192} for event in EVENTS]
    wide = predict(fit(name, events, scale=(-128, 128)), {i: 64 * r - 192 for i, r in FAN.items()})
    np.testing.assert_allclose((wide + 192) / 64, predict(fit(name), FAN), atol=0.01)


@pytest.mark.parametrize("name", NAMES)
def test_rare_dislikes_and_a_hit_item_do_not_derail_training(name):
    rng = np.random.default_rng(0)
    pairs = set(zip(rng.integers(2000, size=6000), rng.pareto(0.6, 6000) % 2000 // 1, strict=True))
    events = [
        rate(user, int(item), 1 if rng.random() < 0.02 else 5, START + rng.random() * 7000 * DAY)
        for user, item in sorted(pairs)
    ]
    model = fit(name, events)
    assert predict(model, {"i0": 5, "i1": 5}, ["i2", "i3"]).min() > 4
    assert np.isfinite(predict(model, dict.fromkeys(model.items, 1))).all()


@pytest.mark.parametrize("name", ["mf", "fm", "ordrec", "nhpmf"])
def test_clicks_alone_give_every_item_one_score(name):
    model = fit(name, [event | {"rating": 5.0} for event in EVENTS])
    assert set(model.score(profile_of(model, FAN), numbers(model, ITEMS))) == {5}


def test_fm_without_tags_or_times_is_mf():
    undated, options = [event | {"time": 0.0} for event in EVENTS], {"regularisation": 1.1}
    fm, mf = (predict(fit(name, undated, options), FAN) for name in ("fm", "mf"))
    np.testing.assert_allclose(fm, mf, atol=0.05)


def test_fm_predicts_an_unrated_item_from_its_tags():
    tags = {f"i{item}": [f"taste {item % 3}"] for item in range(62)}
    own, other = predict(fit("fm", tags=tags), FAN, ["i60", "i61"])
    assert own > other + 1


@pytest.mark.parametrize("name", ["timesvdpp", "fm"])
def test_an_item_that_falls_from_favour(name):
    events = []
    for user in range(400):
        time, late = START + user * DAY, user >= 200
        events += [rate(user, item, 1 + 4 * (late == item % 2), time) for item in range(6)]
    model = fit(name, events, {"periods": 2})
    nobody, items = profile_of(model, {}), numbers(model, ["i0"])
    early, late = (model.predict(nobody._replace(now=START + d * DAY), items) for d in (50, 350))
    assert early > late + 1


@pytest.mark.parametrize("day", [0, 40, 900, 901])
def test_timesvdpp_folds_in_as_a_ridge_with_a_column_for_each_day(day):
    rng, now = np.random.default_rng(day), START + day * DAY
    times = np.append([0, 0], START + DAY * np.array([0, 0, 0, 40, 300, 300, 900, 900]) + 60)
    design = np.column_stack([rng.normal(0, 0.5, (10, 3)), np.ones(10)]).astype(np.float32)
    targets, penalties = rng.normal(size=10), rng.uniform(1, 3, 8).astype(np.float32)
    days = np.unique(times[2:] // DAY)

    def dev(time):
        years = (time - times[2:].mean()) / (365 * DAY) * (time > 0)
        return np.sign(years) * np.abs(years) ** 0.4

    wide = np.hstack([design, dev(times)[:, None] * design, times[:, None] // DAY == days])
    exact = np.linalg.solve(wide.T @ wide + np.diag([*penalties, *[2] * 4]), wide.T @ targets)
    expected = exact[:4] + dev(now) * exact[4:8]
    expected[-1] += exact[8:] @ (days == now // DAY)
    found = timesvdpp.user_row_at(now, design, targets, times, penalties, 2.0)
    np.testing.assert_allclose(found, expected, atol=3e-3)


def test_svdpp_learns_from_what_was_rated():
    # Each group gives a middling rating to items of its own, so only the choice tells them apart.
    events = [rate(user, 10 + user % 2, 3) for user in range(600)]
    events += [
        rate(user, item, 1 + 4 * (user % 2 == item)) for user in range(600) for item in (0, 1)
    ]
    own, other = predict(fit("svdpp", events), {"i10": 3}, ["i0", "i1"])
    assert own > other + 1


def test_trustsvd_gives_a_new_user_the_taste_of_whom_they_trust():
    trust = [(f"u{user}", f"critic {user % 3}", 1.0) for user in range(240)]
    model = fit("trustsvd", trust=trust)
    for taste in range(3):
        nothing = np.empty(0, np.int32), np.empty(0), np.empty(0)
        profile = model.profile(*nothing, "new", {f"critic {taste}": 1.0})
        assert model.predict(profile, numbers(model, ["i0", "i1", "i2"])).argmax() == taste


def test_ordrec_gives_a_distribution_whose_mean_is_its_prediction():
    model = fit("ordrec")
    chances = model.distribution(profile_of(model, FAN), numbers(model, ITEMS))
    assert model.grades.tolist() == [1, 2, 3, 4, 5]
    assert chances.min() > 0
    np.testing.assert_allclose(chances.sum(1), 1)
    np.testing.assert_allclose(chances @ model.grades, predict(model, FAN))


def test_ordrec_learns_which_grades_a_user_gives():
    model = fit("ordrec")

    def chance_of_an_extreme(low, high):
        ratings = {f"i{item}": low if item % 3 else high for item in range(45)}
        chances = model.distribution(profile_of(model, ratings), numbers(model, ["i57", "i58"]))
        return chances[:, [0, -1]].sum(1)

    assert (chance_of_an_extreme(1, 5) > 0.7).all()
    assert (chance_of_an_extreme(2, 4) < 0.4).all()


def test_errors_on_movielens_100k(datasets):
    most = {"mf": 0.925, "fm": 0.925, "svdpp": 0.92, "timesvdpp": 0.92, "ordrec": 0.93, "rbm": 0.96}
    errors = {
        row.ranker: row.rmse for row in evaluate(datasets / "ml-100k/u.data", [*most], "random")
    }
    assert {name: errors[name] for name in most if errors[name] > most[name]} == {}
