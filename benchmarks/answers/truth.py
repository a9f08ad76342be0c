"""True Shapley values from recorded scores, by arithmetic that shares nothing with chunkwise's."""

from itertools import product

import numpy as np
from scipy.special import comb

_FOLDS = 20


def enumerated(game):
    """Return the exact values of a complete game: (passages, tokens)."""
    players, sizes = game.masks.shape[1], game.masks.sum(axis=1)[:, None]
    weights = np.where(game.masks, 1 / np.maximum(sizes, 1), -1 / np.maximum(players - sizes, 1))
    return (weights / comb(players, sizes)).T @ game.scores


def estimated(masks, scores):
    """Return values and their variances, from the pairs of a ``sampled_game`` and their scores.

    The values are those of a Gaussian process, plus a sample mean for what it misses. Each pair is
    compared with a process fitted without it, so a poor fit adds variance and no bias.
    """
    kept, odd = masks[::2], (scores[::2] - scores[1::2]) / 2
    players, sizes = kept.shape[1], np.arange(2, kept.shape[1] - 1)
    drawn = np.arange(players + 1, len(kept))
    centred = kept - kept.mean(axis=1, keepdims=True)
    terms = []
    for fold in np.array_split(drawn, _FOLDS):
        fitted, values = _process(np.delete(kept, fold, axis=0), np.delete(odd, fold), kept)
        missed = odd - fitted
        alone = slice(1, players + 1)
        values += 2 * (missed[alone] @ centred[alone] / (players - 1) - missed[0] / players)
        weight = (players / (sizes * (players - sizes))).sum()
        terms.extend(values + weight * missed[fold, None] * centred[fold])
    return np.mean(terms, axis=0), np.var(terms, axis=0, ddof=1) / len(terms)


def _process(kept, odd, everywhere):
    """Fit half the difference between a coalition and its complement, on which values depend.

    Return the fit at ``everywhere``, and its values. Strong passages get more room to interact.
    """
    signs = 2.0 * kept - 1
    strength = abs(np.linalg.lstsq(signs, odd)[0])

    def covariance(left, rates):
        agreement = (left * rates) @ signs.T
        return 2 * np.exp(-rates.sum()) * np.sinh(agreement) + left @ signs.T

    fits = []
    for power, total, noise in product((0.5, 1), (0.5, 1, 2, 4), (1e-4, 1e-3, 1e-2)):
        rates = total * strength**power / (strength**power).sum()
        inverse = np.linalg.inv(covariance(signs, rates) + noise * np.eye(len(odd)))
        weights = inverse @ odd
        fits.append((((weights / inverse.diagonal()) ** 2).sum(), rates, weights))
    _, rates, weights = min(fits, key=lambda fit: fit[0])  # by the error of leaving one out

    # A product's values are an integral of a polynomial, along the diagonal of the cube.
    values = 2 * weights @ signs
    with_it, without = np.exp(rates * (signs - 1)), np.exp(rates * (-signs - 1))
    for node, share in zip(*np.polynomial.legendre.leggauss(len(rates)), strict=True):
        mixed = (with_it * (1 + node) + without * (1 - node)) / 2
        values += share * (weights * mixed.prod(axis=1)) @ ((with_it - without) / mixed)
    return covariance(2.0 * everywhere - 1, rates) @ weights, values
