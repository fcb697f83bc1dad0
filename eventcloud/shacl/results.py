"""What validation finds: as a sentence for whoever sent the event, and as SHACL's report."""

from collections.abc import Sequence
from typing import NamedTuple

from eventcloud.rdf import terms
from eventcloud.rdf.faults import excerpt
from eventcloud.rdf.prefixes import show_term
from eventcloud.rdf.terms import Term
from eventcloud.shacl.graph import SH, sh
from eventcloud.shacl.paths import Path, as_sparql, as_turtle

VIOLATION = sh("Violation")
_LESSER = sh("Warning"), sh("Info")
_RESULTS_IN_A_REASON = 3
_LONGEST_TERM = 1000


class Result(NamedTuple):
    """One constraint that one node fails. The fields are those of `sh:ValidationResult`."""

    focus: Term
    path: Path | None
    value: Term | None
    shape: Term
    component: str
    """Such as MinCount."""
    severity: Term
    messages: Sequence[Term]
    cause: str
    """What is wrong with the value, or else with the path, as the end of a sentence."""

    @property
    def rejects(self) -> bool:
        return self.severity not in _LESSER

    def __str__(self) -> str:
        subject = [as_sparql(self.path, shown)] if self.path else []
        subject += [] if terms.is_blank(self.focus) and self.path else [shown(self.focus)]
        value = f"{shown(self.value)} " if self.value and self.path else ""
        found = f"{' of '.join(subject)}{':' * bool(value)} {value}{self.cause}"
        return f"{terms.split_literal(self.messages[0])[0]} ({found})" if self.messages else found


def shown(term: Term) -> str:
    return "a blank node" if terms.is_blank(term) else excerpt(show_term(term), 120)


def reason_of(results: Sequence[Result]) -> str:
    more = "; and more" * (len(results) > _RESULTS_IN_A_REASON)
    return "; ".join(map(str, results[:_RESULTS_IN_A_REASON])) + more


def report_of(results: Sequence[Result]) -> str:
    """As Turtle. A very long term is left out."""
    lines = [f"@prefix sh: <{SH}> .\n[] a sh:ValidationReport ; sh:conforms false"]
    for each in results:
        facts = [
            ("focusNode", each.focus),
            ("resultPath", each.path and as_turtle(each.path)),
            ("value", each.value),
            ("sourceShape", each.shape),
            ("sourceConstraintComponent", f"sh:{each.component}ConstraintComponent"),
            ("resultSeverity", each.severity),
            *(("resultMessage", text) for text in each.messages or [terms.literal(str(each))]),
        ]
        stated = (f"sh:{name} {term}" for name, term in facts if term and len(term) < _LONGEST_TERM)
        lines.append(f"sh:result [ a sh:ValidationResult ; {' ; '.join(stated)} ]")
    return " ;\n  ".join(lines) + " .\n"
