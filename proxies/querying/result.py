"""What `query` returns in Python: rdflib's `Result`, which can also become a table."""

from collections.abc import Mapping, MutableSequence, Sequence
from typing import Any

from rdflib import Variable
from rdflib.query import Result
from rdflib.term import Identifier

from eventcloud.errors import UnsupportedError
from eventcloud.rdf.interop import solutions_in, to_result
from eventcloud.sparql.steps import Row


class QueryResult(Result):
    """Its solutions become rdflib's terms only once they are read, which a table does not need."""

    def __init__(self, form: str, variables: Sequence[str], rows: list[Row]) -> None:
        vars(self).update(vars(to_result(form, variables, [] if form == "select" else rows)))
        self._given = form, variables, rows
        self._is_converted = form != "select"

    @property
    def bindings(self) -> MutableSequence[Mapping[Variable, Identifier]]:
        if not self._is_converted:
            self.bindings = solutions_in(*self._given[1:])
        return self._bindings

    @bindings.setter
    def bindings(self, solutions: Any) -> None:
        self._bindings, self._is_converted = list(solutions), True

    def __iter__(self) -> Any:
        if not self._is_converted:  # rdflib's own iteration reads the field
            self.bindings = self.bindings
        return super().__iter__()

    def to_arrow(self) -> Any:
        """A `pyarrow.Table`. Numbers, booleans, times, dates and durations have their types."""
        from eventcloud.sparql.frames import table_of

        return table_of(*self._given)

    def to_pandas(self) -> Any:
        """A `DataFrame` with the types of `to_arrow`. Whole numbers stay whole beside gaps."""
        try:
            import pandas
        except ImportError:
            raise UnsupportedError("this needs pandas: pip install '.[pandas]'") from None
        table = self.to_arrow()
        frame = table.to_pandas(date_as_object=False)
        with_gaps = {"int64": pandas.Int64Dtype(), "bool": pandas.BooleanDtype()}
        for name, column in zip(table.column_names, table.columns, strict=True):
            if column.null_count and (kind := with_gaps.get(str(column.type))):
                frame[name] = pandas.array(column.to_pylist(), kind)
        return frame
