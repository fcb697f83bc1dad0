"""Makes the engine treat tiny inputs as it treats large ones."""

from eventcloud.sparql.engine import filter_and_bind, pattern_join
from eventcloud.sparql.engine.columns import keys, text_signatures
from eventcloud.sparql.engine.modifiers import ordering, partial_aggregates


def set_few_rows(patch, rows):
    """With 0, every shortcut on columns is taken; with a huge number, none is."""
    for module in filter_and_bind, keys, ordering, partial_aggregates:
        patch.setattr(module, "FEW_ROWS", rows)
    patch.setattr(text_signatures, "_FEW_TERMS", rows)
    patch.setattr(pattern_join, "_SMALL_BATCH", min(rows, 32))
