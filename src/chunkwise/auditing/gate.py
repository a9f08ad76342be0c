"""An audit as a gate: what keeps it from passing."""

from collections.abc import Iterator

from chunkwise.auditing.record import Audit
from chunkwise.auditing.verdicts import BY_CONSTRUCTION, FAILED, NAMES, NOT_TESTED, UNCLEAR
from chunkwise.errors import brief, counted

# The verdicts on a check that each level does not let through.
LEVELS = {FAILED: (FAILED,), UNCLEAR: (FAILED, UNCLEAR, NOT_TESTED)}


def objections(audit: Audit, level: str) -> Iterator[str]:
    """At either level an audit that tested nothing has not passed."""
    if not audit.explainers:
        yield "no document was audited"
    elif level == UNCLEAR and audit.counts["waiting"]:
        yield f"{counted(audit.counts['waiting'], 'document')} not yet audited"
    for name, findings in audit.explainers.items():
        if set(findings.checks.values()) <= {NOT_TESTED, BY_CONSTRUCTION}:
            yield f"no check could be made of {brief(name)}"
            continue
        for verdict in LEVELS[level]:
            if checks := [f"“{NAMES[c]}”" for c, it in findings.checks.items() if it == verdict]:
                yield f"{verdict} for {brief(name)}: {', '.join(checks)}"
