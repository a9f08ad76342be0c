"""Models that do not follow scikit-learn's conventions: boosters and statsmodels results.

Each library has a module here, which is imported only when one of its models turns up. It offers
``schema(model)``, and ``predictor(model)`` for those that are not scikit-learn estimators.
"""

from importlib import import_module
from types import ModuleType

_LIBRARIES = ("lightgbm", "xgboost", "catboost", "statsmodels")


def library_of(model: object) -> ModuleType | None:
    packages = (kind.__module__.partition(".")[0] for kind in type(model).__mro__)
    name = next((package for package in packages if package in _LIBRARIES), None)
    return None if name is None else import_module(f"{__name__}.{name}")


def is_native(model: object) -> bool:
    library = library_of(model)
    return library is not None and bool(library.is_native(model))
