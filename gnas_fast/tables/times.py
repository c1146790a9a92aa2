"""Times as ticks: microseconds since 1970 in UTC, or millionths of a plain number."""

import re
from contextlib import suppress
from datetime import date
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gnas_fast.graph.neighbours import Array
from gnas_fast.tables import cells
from gnas_fast.tables.options import flag

NEVER = np.iinfo(np.int64).min  # in place of what is no time
SECOND = 10**6
DAY = 86_400 * SECOND
AS_WRITTEN = "local"  # the `time_zone` under which each time keeps its own UTC offset's clock
_TICKS = {"number": SECOND, "s": SECOND, "ms": 1000, "us": 1, "ns": 1e-3, "excel": DAY}
_EXCEL_1970 = 25_569
_DIGITS = {4: "%Y", 6: "%Y%m", 8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_EPOCHS = {"ns": 1e17, "us": 1e14, "ms": 1e11, "s": 1e8}  # the least of each: 1973
_WEEK_STARTS = {"iso-week": 4, "epi-week": 3}  # the first Monday and Sunday, in days since 1970
# Dates whose separators have been replaced by spaces. Those of one order exclude each other.
_UNAMBIGUOUS = ["%Y %m %d", "%d %b %Y", "%b %d %Y", "%Y %b %d", "%d %b %y", "%b %d %y"]
_UNAMBIGUOUS += ["%Y %m", "%m %Y", "%b %Y", "%Y %b", "%Y%m%d", "%d%b%Y"]
_ORDERS = {
    "day-first": ["%d %m %Y", "%d %m %y"],
    "month-first": ["%m %d %Y", "%m %d %y"],
    "year-first": ["%y %m %d"],
}
_DATE_REWRITES = [
    (r"\b(mon|tue|wed|thu|fri|sat|sun)[a-z]*|\b(of|at)\b", ""),
    (r"(\d)(st|nd|rd|th)\b", r"\1"),
    (r"\b(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]+", r"\1"),
    *((rf"q{quarter + 1}", f" {3 * quarter + 1} ") for quarter in range(4)),
    (r"[\pZ/.,\-年月日]+", " "),
]
_CLOCK = r"^(?P<date>.*?)(?:[\pZ,]+|t)(?P<hour>\d\d?):(?P<minute>\d\d)"
_CLOCK += r"(?::(?P<second>\d\d(?:\.\d+)?))?"
_CLOCK += r"\pZ*(?P<half>[ap]\.?m\.?)?\pZ*(?:z|utc|gmt)?"
_CLOCK += r"(?:(?P<sign>[+-])(?P<offset_hour>\d\d?):??(?P<offset_minute>\d\d)?)?"
_CLOCK += r"(?P<year> \d{4})?(?: \(.*\))?$"
DATE_TEXT = r"^(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d\d($| ))(T|\b|$)"
DATE_TEXT += r"|^\w{1,9}[-/. ]+\w{1,9},?[-/. ](19|20)\d\d\b|^\d{4}-W\d\d$|\d:\d\d.* \d{4}$"
_DATE_DIGITS = r"^(199|20[0-3])\d[01]\d[0-3]\d$|^1\d{9}(\d{3}){0,3}(\.\d+)?$"
_UTC_OFFSET = r"(:\d\d(?:\.\d+)?(?: ?[AaPp][Mm])?) ?(?:(?:UTC|GMT)?[+-]\d\d?(?::?\d\d)?|Z|UTC|GMT)"


def parse(
    column: Any, form: str | None, usual: str | None = None, max_year: int | None = None
) -> tuple[Array, str]:
    """Ticks, and the format that they had. `usual`, the format of earlier data, breaks ties."""
    if form and form not in (*_TICKS, *_ORDERS, *_WEEK_STARTS) and "%" not in form:
        raise ValueError(
            f"time_format must be one of {', '.join([*_ORDERS, *_TICKS, *_WEEK_STARTS])} or a "
            f"pattern such as %d.%m.%Y, not {form!r}"
        )
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        return _ticks(column), "iso"
    if pa.types.is_duration(column.type):
        return _filled(column.cast(pa.duration("us"), safe=False)), "s"
    if not form:
        with suppress(pa.ArrowException):
            return _iso(column), "iso"
    unit = form if form in (*_TICKS, *_WEEK_STARTS) else None
    may_be_numeric = unit or form in (None, *_ORDERS)
    if may_be_numeric and (x := cells.plain_numbers(column)) is not None:
        return _from_numbers(x, unit, usual)
    codes, values = cells.distinct(column)
    if not len(values):
        return np.full(len(codes), NEVER), usual or "iso"
    if may_be_numeric and cells.matches(values, r"^\d{4}-?[Ww]\d\d$").any():
        values = pc.replace_substring_regex(values, r"^(\d{4})-?[Ww]?(\d\d)$", r"\1\2")
        unit = unit or (usual if usual in _WEEK_STARTS else "iso-week")
    numeric = cells.matches(values, r"^[+-]?\d+([.,]\d*)?([eE][+-]?\d+)?$")
    if unit or (may_be_numeric and numeric[codes].mean() > 0.5):
        numbers = pc.replace_substring(pc.if_else(numeric, values, None), ",", ".")
        return _from_numbers(np.append(cells.floats(numbers), np.nan)[codes], unit, usual)
    if form and form not in _ORDERS:
        ticks = _parse_pattern(values, form, max_year)
    else:
        ticks, form = _parse_written_dates(values, form, usual, max_year)
    return np.append(ticks, NEVER)[codes], form


def contains_times(column: Any) -> bool:
    """Whether most values are dates, as timestamps, as text, or as digits from 1990 to 2039."""
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        return True
    values = cells.distinct(column)[1]
    return bool(len(values) and cells.matches(values, f"{DATE_TEXT}|{_DATE_DIGITS}").mean() > 0.9)


def get_zone(column: Any) -> str | None:
    """The zone of a timestamp column, "UTC" for text with offsets, or None for naive times."""
    if pa.types.is_timestamp(column.type):
        return column.type.tz
    return "UTC" if cells.matches(cells.text(column[:100]), _UTC_OFFSET).any() else None


def convert_to_local(column: Any, ticks: Array, time_zone: str) -> Array:
    """The wall-clock times in `time_zone` of `ticks`, which were parsed from `column`."""
    if (zone := get_zone(column)) is None:
        return ticks
    if time_zone == AS_WRITTEN and not pa.types.is_timestamp(column.type):
        codes, values = cells.distinct(column)
        offsets = _split_clock(values)[2]
        return np.where(ticks == NEVER, NEVER, ticks + np.append(offsets, 0)[codes])
    kind = pa.timestamp("us", zone if time_zone == AS_WRITTEN else time_zone)
    return _filled(pc.local_timestamp(pa.array(ticks, kind, mask=ticks == NEVER)))


def shown(tick: int, dates: bool) -> str:
    if not dates:
        return f"{tick / SECOND:.15g}"
    text = str(np.datetime64(int(tick), "us").astype("datetime64[s]"))
    return text.replace("T", " ").removesuffix(":00").removesuffix(" 00:00")


def _filled(column: Any) -> Array:
    return np.asarray(column.cast(pa.int64()).fill_null(NEVER))


def _ticks(column: Any) -> Array:
    return _filled(column.cast(pa.timestamp("us", getattr(column.type, "tz", None)), safe=False))


def _iso(column: Any) -> Array:
    """Arrow's parser is many times as fast as pandas', but wants a zone on all or on none."""
    if not (pa.types.is_string(column.type) or pa.types.is_large_string(column.type)):
        raise pa.ArrowInvalid
    for kind in (pa.timestamp("us"), pa.timestamp("us", "UTC")):
        with suppress(pa.ArrowInvalid):
            column[:100].cast(kind)  # failing is slow, so fail on a few
            return _ticks(column.cast(kind))
    raise pa.ArrowInvalid


def _from_numbers(x: Array, form: str | None, usual: str | None) -> tuple[Array, str]:
    if np.isnan(x).all():
        return np.full(len(x), NEVER), form or usual or "number"
    if form is None:
        form = usual if usual in ("number", *_WEEK_STARTS) else _form_of(x[~np.isnan(x)])
        if form == "number" and usual and (usual in _TICKS or "%" in usual):
            form = usual
    if form in _WEEK_STARTS:
        return _parse_year_weeks(x, form), form
    if "%" in form:
        codes, values = cells.distinct(pa.array(x, from_pandas=True))
        return np.append(_parse_pattern(values, form), NEVER)[codes], form
    ticks = (x - _EXCEL_1970 * (form == "excel")) * _TICKS[form]
    if form == "excel":
        ticks = np.round(ticks, -3)  # a day's fraction is not exact
    valid = np.abs(ticks) < 2**62
    if form in _EPOCHS and (typical := np.nanmedian(x)) >= _EPOCHS[form]:
        valid &= (x < 100 * typical) & ((x > typical / 100) | (x < _EPOCHS["s"]))  # the same unit
    return np.where(valid, np.round(ticks), NEVER).astype(np.int64), form


def _form_of(x: Array) -> str:
    """Digits that spell dates are dates, and large numbers count from 1970."""
    typical = float(np.median(x))
    digits = len(str(int(typical)))
    if digits in _DIGITS and (x == np.floor(x)).all():
        years = x // 10 ** (digits - 4)
        if ((years >= (1500 if digits == 4 else 1900)) & (years < 2100)).mean() > 0.8:
            if digits == 6 and len(np.unique(x[x % 100 > 12])) > 1:
                for form in _WEEK_STARTS:  # they differ in which years have a week 53
                    if (_parse_year_weeks(x, form) != NEVER).all():
                        return form
                if (_parse_year_weeks(x, "iso-week") != NEVER).mean() > 0.9:
                    return "iso-week"
            sample = cells.text(pa.array(np.sort(x)[:: len(x) // 1000 + 1]))
            dates = (_parse_pattern(sample, _DIGITS[digits]) != NEVER).mean()
            if dates > 0.8 and (digits > 4 or x.min() >= 1000):
                return _DIGITS[digits]
    return next((unit for unit, least in _EPOCHS.items() if typical >= least), "number")


def _parse_year_weeks(x: Array, form: str) -> Array:
    """The start of each week `yyyyww`. Week 1 is the one that contains January 4."""

    def get_first_week(years: Array) -> Array:
        january_4 = (years - 1970).astype("datetime64[Y]").astype("datetime64[D]").view(int) + 3
        return january_4 - (january_4 - _WEEK_STARTS[form]) % 7

    valid = (x >= 100_000) & (x < 1_000_000) & (x % 1 == 0)
    years, weeks = np.divmod(np.where(valid, x, 0).astype(np.int64), 100)
    days = get_first_week(years) + 7 * (weeks - 1)
    return np.where(valid & (weeks > 0) & (days < get_first_week(years + 1)), days * DAY, NEVER)


def _parse_written_dates(
    values: pa.Array, order: str | None, usual: str | None, max_year: int | None
) -> tuple[Array, str]:
    """One order of day, month and year holds for the column: the one that parses the most dates."""
    iso_ticks, is_iso = np.full(len(values), NEVER), cells.matches(values, r"^\d{4}")
    iso_ticks[is_iso] = _parse_pattern(values.filter(is_iso), "ISO8601")
    pending = iso_ticks == NEVER
    if not pending.any():
        return iso_ticks, "iso"
    written, clock, offsets = _split_clock(values.filter(pending))
    codes, written = cells.distinct(written)
    dates = written
    for pattern, replacement in _DATE_REWRITES:
        dates = pc.replace_substring_regex(dates, pattern, replacement)
    dates = pc.utf8_trim_whitespace(dates)

    def parse_dates(name: str, last_year: int | None) -> Array:
        patterns = [*_UNAMBIGUOUS, *_ORDERS[name]]
        return np.max([_parse_pattern(dates, x, last_year) for x in patterns], 0)

    readings = {name: parse_dates(name, 2068) for name in ([order] if order else _ORDERS)}
    counts = {name: (ticks != NEVER).sum() for name, ticks in readings.items()}
    best = [name for name, count in counts.items() if count == max(counts.values())]
    best = [usual] if usual in best else best
    if (differs := np.any([readings[x] != readings[best[0]] for x in best], 0)).any():
        raise ValueError(
            f"the date {written[int(differs.argmax())].as_py()!r} is ambiguous; say "
            f"{' or '.join(best)} with {flag('time_format')}"
        )
    midnights = np.append(parse_dates(best[0], max_year), NEVER)[codes]
    valid = (midnights != NEVER) & (clock >= 0)
    iso_ticks[pending] = np.where(valid, midnights + clock - offsets, NEVER)
    return iso_ticks, best[0] if len(best) == 1 else "text"


def _split_clock(values: pa.Array) -> tuple[pa.Array, Array, Array]:
    """The date of each text, its ticks since midnight (−1 if invalid), and its UTC offset."""
    values = pc.utf8_lower(values)
    match = pc.extract_regex(values, _CLOCK)
    part = {field.name: pc.struct_field(match, field.name) for field in match.type}
    hour, minute, second, offset_hour, offset_minute = (
        np.nan_to_num(cells.floats(cells.text(part[name])))
        for name in ("hour", "minute", "second", "offset_hour", "offset_minute")
    )
    valid = (hour < 24) & (minute < 60) & (second < 61)
    is_afternoon = cells.matches(part["half"], "p")
    hour = np.where(cells.matches(part["half"], "."), hour % 12 + 12 * is_afternoon, hour)
    clock = np.round(((hour * 60 + minute) * 60 + second) * SECOND).astype(np.int64)
    sign = np.where(cells.matches(part["sign"], "-"), -1, 1)
    offsets = (sign * (offset_hour * 60 + offset_minute) * 60 * SECOND).astype(np.int64)
    dates = pc.coalesce(pc.binary_join_element_wise(part["date"], part["year"], ""), values)
    return dates, np.where(valid, clock, -1), offsets


def _parse_pattern(values: pa.Array, pattern: str, max_year: int | None = None) -> Array:
    """Two-digit years lie in the 100 years up to `max_year`, which future dates require."""
    texts = values.to_pandas().replace(["now", "today"], None)
    if re.search("%[UVW]", pattern) and not re.search("%[aAuw]", pattern):  # needs a weekday
        texts, pattern = texts + (" 7" if "%U" in pattern else " 1"), f"{pattern} %u"
    try:
        parsed = pd.to_datetime(texts, utc=True, errors="coerce", format=pattern)
    except re.error:
        raise ValueError(f"time_format {pattern!r} repeats a directive") from None
    if "%y" in pattern and max_year is not None:
        centuries = (max_year - parsed.dt.year) // 100
        for count in {*centuries.dropna()} - {0}:
            parsed[centuries == count] += pd.DateOffset(years=100 * int(count))
    elif "%y" in pattern and (year := parsed.dt.year.max()) > date.today().year + 1:
        raise ValueError(
            f"the year {year % 100:02.0f} may be {year - 100:.0f} or {year:.0f}; give the latest "
            f"possible year with {flag('max_year')}"
        )
    return parsed.dt.tz_localize(None).to_numpy("datetime64[us]").view(np.int64).copy()
