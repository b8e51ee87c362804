"""Text that a spreadsheet would run is written behind an apostrophe, and read back without it."""

import polars as pl

_FORMULA = r"(?s)^['\s]*[=+\-@]."  # apostrophes too, so that reading can tell ours from the user's
_NUMBER = r"^[+-]([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?$"


def _runs(text: pl.Expr) -> pl.Expr:
    return text.str.contains(_FORMULA) & ~text.str.contains(_NUMBER)


def escaped(text: pl.Expr) -> pl.Expr:
    return pl.when(_runs(text)).then("'" + text).otherwise(text).name.keep()


def unescaped(text: pl.Expr) -> pl.Expr:
    rest = text.str.slice(1)
    return pl.when(text.str.starts_with("'") & _runs(rest)).then(rest).otherwise(text)
