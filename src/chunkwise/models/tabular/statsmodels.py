"""statsmodels results, fitted from a formula or from arrays."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from chunkwise.arrays import Floats
from chunkwise.errors import ModelError
from chunkwise.models.tabular.libraries import Predictor, numbered_labels
from chunkwise.models.tabular.schema import ColumnInput, Levels, Numbers, Schema
from chunkwise.models.tabular.structure import CONSTANT, SEVERAL, Linear, Structure
from chunkwise.notes import Note

# By class, or a class that it derives from. Others forecast in time or need their clusters.
_KNOWN = ("Logit", "Probit", "MNLogit", "GLM", "RegressionModel", "RLM", "CountModel")
_REFUSED = ("GLMGam", "NominalGEE", "OrdinalGEE", "GenericZeroInflated", "GLSAR")
_CONSTANTS = ("const", "constant", "intercept")
_NO_OFFSET = Note("no-offset", "The model predicts with no offset, for one unit of exposure.")


@dataclass(frozen=True)
class _Factor:
    """One factor of a formula's term, such as ``np.log(income)``."""

    code: str
    columns: list[str]
    levels: list[Any] | None  # if it is categorical


def predictor(results: Any) -> Predictor:
    if not hasattr(results, "model"):
        raise ModelError("This statsmodels model is not fitted; give what its fit() returns.")
    model, ancestry = results.model, _ancestry(results)
    name, objective = f"statsmodels {type(model).__name__}", type(model).__name__
    if not _is_known(results):
        raise ModelError(
            f"chunkwise cannot tell what a {name} predicts. Wrap it in a function of a DataFrame "
            'that returns probabilities, or scores with `outputs="scores"`.'
        )

    def predict(rows: object) -> Any:
        return np.asarray(results.predict(rows), np.float64)

    if "MNLogit" in ancestry:
        levels = [model._ynames_map[at] for at in range(model.J)]
        return Predictor(name, objective, "probabilities", predict, None, _labels(levels))
    family = type(getattr(model, "family", None)).__name__
    if not ancestry & {"Logit", "Probit"} and family != "Binomial":
        return Predictor(name, objective, "scores", predict)
    if _has_offset(model):
        raise ModelError(
            f"This {name} was fitted with an offset, which a table's rows do not hold. Wrap it in "
            "a function of a DataFrame that passes each row's offset to predict."
        )
    targets = model.endog_names
    if isinstance(targets, list) and all(name.endswith("]") for name in targets):
        # A formula makes a column of each class of a text or boolean target, and the FIRST counts
        # as the success.
        def both(rows: object) -> Any:
            first = predict(rows)
            return np.column_stack([first, 1 - first])

        return Predictor(name, objective, "probabilities", both, None, _labels(targets))
    return Predictor(name, objective, "probabilities", predict, None, numbered_labels(2))


def schema(results: Any) -> Schema | None:
    if not hasattr(results, "model") or not _is_known(results):
        return None
    model = results.model
    notes = (_NO_OFFSET,) if _has_offset(model) else ()
    if (terms := _terms(model)) is not None:
        factors = [factor for term in terms for factor in term]
        names = _columns_in(factors)
        inputs = {names.index(column): each for column, each in _plain_inputs(factors)}
        return Schema(names, len(names), is_named=True, inputs=inputs, notes=notes)

    width = len(model.exog_names) - getattr(model, "k_extra", 0)  # such as a dispersion
    names = list(map(str, model.exog_names[:width]))
    constant_at = next((at for at, name in enumerate(names) if name.lower() in _CONSTANTS), None)
    if constant_at is not None and constant_at == model.data.const_idx:
        del names[constant_at]
    else:
        constant_at = None
    is_named = hasattr(model.data.orig_exog, "columns") or not all(
        re.fullmatch(r"x\d+", name) for name in names
    )
    return Schema(
        names if is_named else None,
        len(names),
        is_named,
        inputs=dict.fromkeys(range(len(names)), Numbers(may_be_missing=False)),
        constant_at=constant_at,
        notes=notes,
    )


def structure(results: Any, width: int) -> Structure:
    """Read the coefficients. The features are the columns of the design matrix."""
    model, several = results.model, dict[int, tuple[int, ...]]()
    if (terms := _terms(model)) is None:
        sources = np.arange(width)
        if model.exog.shape[1] > width:  # its constant is not among the table's columns
            sources = np.insert(sources, model.data.const_idx, CONSTANT)
    else:
        names, formula = _columns_in([it for term in terms for it in term]), _formula(model)
        sources = np.full(model.exog.shape[1], CONSTANT)
        for term, columns in zip(formula.terms, map(_columns_in, terms), strict=True):
            inputs, own = tuple(map(names.index, columns)), formula.term_slices[term]
            if len(inputs) > 1:
                sources[own] = SEVERAL
                several |= dict.fromkeys(range(len(sources))[own], inputs)
            elif inputs:
                sources[own] = inputs[0]

    # Further parameters, such as a dispersion, belong to no column.
    weights = np.asarray(results.params, np.float64)[: len(sources)].reshape(len(sources), -1)
    if np.ndim(results.params) == 2:  # several classes, of which the first is the reference
        weights = np.insert(weights, 0, 0, axis=1)

    def features(given: Any) -> Floats:
        return np.asarray(results._transform_predict_exog(given)[0], np.float64)

    linear = Linear(weights, np.zeros(weights.shape[1]))
    return Structure(linear, features, sources, several=several)


def _ancestry(results: Any) -> set[str]:
    return {kind.__name__ for kind in type(results.model).__mro__}


def _is_known(results: Any) -> bool:
    ancestry = _ancestry(results)
    return not ancestry.isdisjoint(_KNOWN) and ancestry.isdisjoint(_REFUSED)


def _has_offset(model: Any) -> bool:
    return any(getattr(model, name, None) is not None for name in ("offset", "exposure"))


def _labels(names: list[object]) -> tuple[str, ...]:
    """A formula calls the class ``bad`` of the target ``y`` "y[bad]"."""
    return tuple(re.sub(r"(?s)^[^\[]+\[(.*)\]$", r"\1", str(name)) for name in names)


def _formula(model: Any) -> Any:
    """Return patsy's or formulaic's record of the formula, or None for a model of arrays."""
    return getattr(model.data, "model_spec", None) or getattr(model.data, "design_info", None)


def _columns_in(factors: list[_Factor]) -> list[str]:
    return list(dict.fromkeys(column for factor in factors for column in factor.columns))


def _terms(model: Any) -> list[list[_Factor]] | None:
    if (spec := _formula(model)) is None:
        return None
    frame = model.data.frame

    def of_patsy(factor: Any) -> _Factor:
        info = spec.factor_infos[factor]
        columns = [name for name in _names_in(ast.parse(factor.code)) if name in frame]
        levels = None if info.categories is None else list(info.categories)
        return _Factor(factor.code, columns, levels)

    def of_formulaic(factor: Any) -> _Factor:
        columns = sorted(map(str, spec.factor_variables[factor] & spec.required_variables))
        _, state = spec.encoder_state.get(factor.expr, (None, {}))
        return _Factor(factor.expr, [it for it in columns if it in frame], state.get("categories"))

    read = of_patsy if hasattr(spec, "factor_infos") else of_formulaic
    return [list(map(read, term.factors)) for term in spec.terms]


def _names_in(node: ast.AST) -> Iterator[str]:
    """Yield the variables in a piece of a formula, but not the functions that it calls."""
    if isinstance(node, ast.Name):
        yield node.id
    children = list(ast.iter_child_nodes(node))
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
        children.remove(node.func)
        if node.func.id == "Q":  # quotes a name that is no identifier
            yield ast.literal_eval(node.args[0])
    for child in children:
        yield from _names_in(child)


def _plain_inputs(factors: list[_Factor]) -> Iterator[tuple[str, ColumnInput]]:
    """Yield what is known of the columns that are a factor by themselves, or inside C()."""
    for factor in sorted(factors, key=lambda each: each.levels is not None):
        for column in factor.columns:
            name = rf"({re.escape(column)}|Q\(['\"]{re.escape(column)}['\"]\))"
            if re.fullmatch(rf"{name}|C\({name}(,.*)?\)", factor.code):
                levels = factor.levels
                yield column, Numbers(may_be_missing=False) if levels is None else Levels(levels)
