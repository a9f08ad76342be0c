"""What a program can name: functions and their arguments, attributes, flags and routes."""

import inspect

import typer.main
from release import cases
from support import REVIEW, dividend_game, keywords

import chunkwise as cw
from chunkwise.cli import app


def arguments_of(function):
    def default(each):
        shown = repr(each.default).replace(repr(cw.__version__), "this version")
        return None if each.default is each.empty else shown

    arguments = inspect.signature(function).parameters.values()
    return [[each.name, each.kind.name, default(each)] for each in arguments]


def names():
    """Each public name, with its arguments if it takes any."""
    found = {name: getattr(cw, name) for name in cw.__all__}
    found |= {f"metrics.{name}": getattr(cw.metrics, name) for name in cw.metrics.__all__}

    def takes_arguments(thing):
        return callable(thing) and not (inspect.isclass(thing) and issubclass(thing, Exception))

    return {name: arguments_of(it) if takes_arguments(it) else [] for name, it in found.items()}


def results(folder):
    """One of everything that a public function returns."""
    e, row = cw.explain(keywords, REVIEW), cases.row()
    audit = cases.audit_in(folder / "audit", limit=2, by="sentence", methods="shap")
    findings, run = audit.explainers["sentence SHAP"], cases.run_in(folder / "run", limit=1)
    return {
        "explanation": e,
        "chunk": e.chunks[0],
        "outcome": e.outcomes[0],
        "flip": e.flip,
        "span": e.parts[0],
        "settings": e.settings,
        "model info": e.model,
        "explainability": e.explainability,
        "row settings": row.settings,
        "reason": row.reasons(1)[0],
        "shapley values": cw.shapley(dividend_game(3, 0)[0], 3),
        "interaction": cw.interaction_strength(cases.tabular.product, cases.ROWS[:20]),
        "run": run,
        "result": next(iter(run)),
        "audit": audit,
        "findings": findings,
        "figure": findings.figures["twin"],
    }


def attributes_of(result):
    found = {name: getattr(result, name) for name in dir(result) if not name.startswith("_")}
    return {name: arguments_of(it) if inspect.ismethod(it) else [] for name, it in found.items()}


def flags():
    """By command: each flag's type and default, and the place of each argument."""
    root = typer.main.get_command(app)
    study = {f"study {name}": it for name, it in root.commands["study"].commands.items()}

    def described(command):
        arguments = [each for each in command.params if each.param_type_name == "argument"]
        return {
            f"argument {arguments.index(each)}" if each in arguments else each.opts[0]: {
                "takes": "nothing" if getattr(each, "is_flag", False) else each.bare_type(),
                "repeats": each.multiple,
                "required": each.required,
                "default": repr(each.default),
            }
            for each in command.params
        }

    return {name: described(it) for name, it in ({"": root} | root.commands | study).items()}
