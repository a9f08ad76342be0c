"""Exact Shapley and Owen values of a sum of trees, against a whole background.

Values are linear in the game, so each leaf is solved alone and the results added.

    ensemble    the trees in one form
    tables      the values of leaves for every row that might come, worked out once
    walk        the values of leaves for one row, or the outputs of its mixed rows
    game        their sum over all leaves, by the cheaper of those two
    dependence  partial dependence, for Friedman's H, from the leaves' conditions
    bits        sets of rows as bits, which make all of this fast
"""
