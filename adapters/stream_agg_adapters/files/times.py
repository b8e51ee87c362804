"""A column of times, spelled any usual way, as Unix seconds."""

import polars as pl

from stream_agg_adapters.files.table import ROW, Table

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_ZONES = {"z": 0, "utc": 0, "gmt": 0, "pst": -8, "pdt": -7, "mst": -7, "mdt": -6, "cst": -6, "cdt": -5}
_ZONES |= {"est": -5, "edt": -4, "cet": 1, "cest": 2}
_CLOCK = (
    r"(?:t|\bat )?(?<hour>[0-9]{1,2}):(?<minute>[0-9]{2})(?::(?<second>[0-9]{2}(?:[.,][0-9]+)?))?"
    rf"\s*(?:(?<half>[ap])\.?m\b\.?)?\s*(?<zone>{'|'.join(_ZONES)})?"
    r"\s*(?:(?<sign>[+-])(?<hours>[0-9]{1,2}):?(?<minutes>[0-9]{2})?$)?"
)
_WEEKDAY = r"\b(mon|tue|wed|thu|fri|sat|sun)[a-z]*"
_MONTH = rf"({'|'.join(_MONTHS)})[a-z]*"
_COMPACT = r"^((?:19|20)[0-9]{2})(0[1-9]|1[0-2])([0-3][0-9])(?:t?([0-9]{2})([0-9]{2})([0-9]{2})(z|[+-].*)?)?$"
_ISO = ("%Y-%m-%dT%H:%M:%S%.f%#z", "%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%dT%H:%M:%S%.f", "%Y-%m-%d %H:%M:%S%.f%#z")
# A spreadsheet counts days. These are its years 2010 to 2049; as seconds, four hours of 1 January 1970.
_SERIAL_DAYS, _SERIAL_1970 = (40_179, 54_789), 25_569
_NO_TIME = ["na", "n/a", "nan", "nat", "null", "none"]


def seconds_of(table: Table, column: str, order: str | None, usual_order: str | None = None) -> pl.Series:
    """`order` is the user's word on dates such as 01/02/2024. `usual_order` only settles a doubt."""
    moments = _read(table, column, order, usual_order)
    if moments.is_between(*_SERIAL_DAYS).all():
        return ((moments - _SERIAL_1970) * 86_400).round(3)
    return moments


def _read(table: Table, column: str, order: str | None, usual_order: str | None) -> pl.Series:
    text = table.frame[column]
    if (quick := _all_alike(text)) is not None:
        return quick
    cells = pl.DataFrame({"text": text, ROW: table.frame[ROW]}).unique(
        "text", keep="first", maintain_order=True
    )
    cells = cells.filter(~pl.col("text").str.to_lowercase().is_in(_NO_TIME))
    parts = _parts(cells["text"])
    readings = {way: _seconds(parts, way) for way in ([order] if order else ["dmy", "mdy"])}
    whole = {way: values for way, values in readings.items() if not values.has_nulls()}
    if not whole:
        position = max(values.is_null().arg_true()[0] for values in readings.values())
        value, row = cells.row(position)
        if any(values[position] is not None for values in readings.values()):
            cause = "has its day and month the other way round from an earlier row"
        else:
            cause = "is not a date or Unix seconds" + (f" under --date-order {order}" if order else "")
        raise table.error(row, f"{column} {value[:40]!r} {cause}; correct it, or pass --time none")
    if len(whole) == 2 and (differ := whole["dmy"] != whole["mdy"]).any():
        dotted = cells["text"].str.contains(r"^[0-9]+\. ?[0-9]+\.").all()
        if not (way := "dmy" if dotted else usual_order):
            value, row = cells.row(differ.arg_true()[0])
            raise table.error(row, f"{column} {value!r} can be read two ways; pass --date-order dmy or mdy")
        whole = {way: whole[way]}
    return text.replace_strict(
        cells["text"], next(iter(whole.values())), default=None, return_dtype=pl.Float64
    )


def _all_alike(text: pl.Series) -> pl.Series | None:
    """The quick way, for a column of numbers or of one ISO 8601 spelling."""
    first = text.drop_nulls().head(1)
    if first.str.contains(_COMPACT).all() and text.str.contains(_COMPACT).all():
        return None
    if not first.cast(pl.Float64, strict=False).has_nulls():
        numbers = text.cast(pl.Float64, strict=False)
        if numbers.null_count() == text.null_count() and numbers.is_finite().all():
            return numbers.to_frame().select(_unix(pl.first())).to_series()
    for spelling in _ISO if first.str.contains("^[0-9]{4}-").all() else ():
        if not first.str.to_datetime(spelling, strict=False).has_nulls():
            moments = text.str.to_datetime(spelling, strict=False, time_unit="us", cache=False)
            if moments.null_count() == text.null_count():
                return _exact(moments.dt.epoch("us"))
    return None


def _exact(microseconds: pl.Series) -> pl.Series:
    # Dividing by a constant is done as a multiplication, which can miss a whole second by its last bit.
    return microseconds // 10**6 + microseconds % 10**6 / 1e6


def _unix(number: pl.Expr) -> pl.Expr:
    """As seconds, 10^11 is in the year 5138: such numbers are milli-, micro- or nanoseconds."""
    unit = pl.when(number > 1e17).then(1e9).when(number > 1e14).then(1e6).when(number > 1e11).then(1e3)
    return number / unit.otherwise(1.0)


def _parts(text: pl.Series) -> pl.DataFrame:
    """Each time as its clock's fields, a month if one is named, and the other numbers of its date."""
    lower = text.str.to_lowercase()
    if lower.str.contains(_COMPACT).all():
        lower = lower.str.replace(_COMPACT, "${1}-${2}-${3} ${4}:${5}:${6}${7}").str.strip_suffix(" ::")
    date = lower.str.replace(_CLOCK, " ").str.replace(_WEEKDAY, " ")
    digits = date.str.replace(_MONTH, " ").str.replace(r"([0-9])(st|nd|rd|th)\b( of)?", "$1")
    return lower.str.extract_groups(_CLOCK).struct.unnest().with_columns(
        number=lower.str.replace(",", ".").cast(pl.Float64, strict=False),
        month=date.str.extract(_MONTH).replace_strict(_MONTHS, list(range(1, 13)), default=None),
        numbers=digits.str.extract_all("[0-9]+").cast(pl.List(pl.Int32), strict=False),
        understood=digits.str.contains(r"^[0-9\s,./-]*$"),
    )  # fmt: skip


def _seconds(parts: pl.DataFrame, order: str) -> pl.Series:
    """Null where the parts make no time in this order."""

    def field(name: str) -> pl.Expr:
        return pl.col(name).str.replace(",", ".").cast(pl.Float64).fill_null(0)

    a, b, c = (pl.col("numbers").list.get(position, null_on_oob=True) for position in range(3))
    named, year_first, day_first = pl.col("month").is_not_null(), a > 31, order == "dmy"
    year = pl.when(year_first).then(a).when(named).then(b).otherwise(c)
    year = pl.when(year < 70).then(year + 2000).when(year < 100).then(year + 1900).otherwise(year)
    month = pl.when(named).then("month").when(year_first | day_first).then(b).otherwise(a)
    day = (
        pl.when(named & year_first)
        .then(b)
        .when(year_first)
        .then(c)
        .when(named | day_first)
        .then(a)
        .otherwise(b)
    )
    date = pl.format("{}-{}-{}", year, month, day).str.to_date("%Y-%m-%d", strict=False)

    half, hour = pl.col("half"), field("hour")
    hour = pl.when(half.is_null()).then(hour).otherwise(hour % 12 + (half == "p") * 12)
    offset = (field("hours") + field("minutes") / 60) * pl.when(pl.col("sign") == "-").then(-1).otherwise(1)
    offset += pl.col("zone").replace_strict(_ZONES, default=0, return_dtype=pl.Int32)
    moment = date.dt.epoch("s") + ((hour - offset) * 3600).round() + field("minute") * 60 + field("second")
    valid = pl.col("understood") & (pl.col("numbers").list.len() + named == 3)
    valid &= (field("hour") < 24) & (field("minute") < 60) & (field("second") < 61)
    number = pl.col("number")
    return parts.select(pl.when(number.is_finite()).then(_unix(number)).when(valid).then(moment)).to_series()
