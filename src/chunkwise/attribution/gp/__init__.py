"""The default estimator, which models a game as a Gaussian process over coalitions.

pooling          a small parametric model of a classifier, which gives the process its trend
process          the kernel, and how it is fitted
posterior        the process given the calls so far, and the choice of the next calls
surrogate        the posterior mean as a game, and its Shapley values
search           the calls seen, the latest fit, and its errors
correction       what a draft of the game gets wrong, learnt from a few real calls
adaptive         the loop: call, refit, check the error, repeat
control_variate  random sampling helped by a fitted model, for jumpy games and many players
refit            a new fit to stored calls, for other labels and for pairs of players
effort           how much computation to spend
"""
