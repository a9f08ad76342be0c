"""The adaptive estimator's shortcuts, against the plain formulas that they stand for."""

import numpy as np
import pytest
from scipy.optimize import approx_fprime, minimize
from support import GOLDEN, error, table_game

from chunkwise.attribution.estimators import estimates
from chunkwise.attribution.exact import all_coalitions, shapley_weights
from chunkwise.attribution.game import CachedGame
from chunkwise.attribution.gp import process
from chunkwise.attribution.gp.pooling import Pooling
from chunkwise.attribution.gp.posterior import Posterior, ValuePosterior, reference_for
from chunkwise.attribution.gp.process import GaussianProcess


@pytest.mark.parametrize("players", [1, 5, 9, 30])
def test_structured_products_equal_the_full_similarity(players):
    rng = np.random.default_rng(players)
    reference, rates = reference_for(players, 64, rng), rng.random(players) * 4 / players
    kept = reference.masks.astype(float)
    differences = (kept * rates) @ (1 - kept).T
    matrix = rng.normal(size=(len(kept), 3))
    full = np.exp(-differences - differences.T) @ matrix
    assert error(reference.similarity_times(rates, matrix), full) < 1e-5


def test_the_belief_is_the_gaussian_posterior_of_the_values():
    rng, masks = np.random.default_rng(0), all_coalitions(6)
    seen, scores = rng.permutation(len(masks))[:20], rng.normal(size=20)
    fitted = GaussianProcess.prior(6).refit(masks[seen], scores)
    points, weights = fitted.points(masks), shapley_weights(masks)
    kernel = fitted.covariance(points, points) + np.diag(fitted.nugget(points))
    gain = weights @ kernel[:, seen] @ np.linalg.inv(kernel[np.ix_(seen, seen)])

    belief = ValuePosterior(Posterior(fitted, masks[seen]), reference_for(6, 20, rng))
    assert belief.rough_values(scores) == pytest.approx(gain @ scores)
    assert belief.covariance == pytest.approx((weights @ kernel - gain @ kernel[seen]) @ weights.T)
    chosen, foreseen = belief.choose(9, rng)
    later = Posterior(fitted, np.concatenate([masks[seen], chosen]))
    assert foreseen == pytest.approx(ValuePosterior(later, reference_for(6, 29, rng)).covariance)


def test_the_misfit_is_that_of_leaving_each_score_out():
    masks, scores = all_coalitions(4), np.random.default_rng(0).normal(size=(16, 2))
    each = [
        Posterior(GaussianProcess.prior(4), masks[~out]).surprise(
            scores[~out], masks[out], scores[out]
        )
        for out in np.eye(16, dtype=bool)
    ]
    assert Posterior(GaussianProcess.prior(4), masks).misfit(scores) == pytest.approx(
        np.mean(each, axis=0)
    )


def test_the_kernel_is_fitted_along_its_true_gradient(monkeypatch):
    misses = []

    def checking(cost, start, **options):
        numeric = approx_fprime(start + 0.3, lambda at: cost(at)[0], 1e-6)
        misses.append(error(cost(start + 0.3)[1], numeric))
        return minimize(cost, start, **options)

    monkeypatch.setattr(process, "minimize", checking)
    GaussianProcess.prior(5).refit(all_coalitions(5), np.random.default_rng(0).uniform(-1, 1, 32))
    assert misses == [pytest.approx(0, abs=1e-4)]


def test_the_pooling_model_recovers_a_game_of_its_own_kind():
    kept, truth = all_coalitions(8).astype(float), Pooling.prior(8).parameters
    truth[:16] = np.random.default_rng(0).normal(size=16) * np.repeat([2, 0.5], 8)
    scores = Pooling(truth).evaluate(kept)[0]
    assert error(Pooling.prior(8).refit(kept, scores).evaluate(kept)[0], scores) < 0.03


def test_a_cheap_game_takes_fewer_rounds_but_never_stops_on_an_untested_fit():
    """Stopping after a single round, intervals covered 91% on a small BERT's tokens."""
    rounds, errors = {False: 0, True: 0}, []
    for golden in GOLDEN.values():
        for is_cheap in rounds:
            cached = CachedGame(table_game(golden["scores"]), players := len(golden["spans"]))
            cached.seconds = 1e-4 if is_cheap else 0.1
            made = [(cached.calls, it) for it in estimates(cached, "auto", None, 0.03, 0, 0)]
            assert made[0][0] < 4 * players <= made[-1][0]
            rounds[is_cheap] += len(made)
            errors += [error(made[-1][1].values[:, 0], golden["shapley"])] * is_cheap
    assert rounds[True] < 0.8 * rounds[False]
    assert np.mean(errors) < 0.03
