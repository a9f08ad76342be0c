"""Exact Shapley and Owen values of a sum of trees, against a whole background.

A leaf's *conditions* are the tests on its path, grouped by player. A row reaches the leaf if it
meets them all. Values are linear in the game, so each leaf is solved alone and the results added.

    ensemble    the trees in one form, and each leaf's conditions
    leaf        the values of one leaf
    game        their sum over all leaves, for many rows at once
    dependence  partial dependence, for Friedman's H
    bits        sets of rows as bits, which make all of this fast
"""
