"""The types of label that JSON lacks, such as dates, as plain values and back."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from importlib import import_module
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np


def take_apart(label: Any) -> tuple[str, list[Any]] | None:
    """Return a key of `LABEL_BUILDERS` and the arguments that rebuild `label`, if there is one."""
    # Comes first, because a Timestamp is also a datetime. Without pandas there is no such label.
    if (pandas := sys.modules.get("pandas")) and (parts := _take_apart_pandas(label, pandas)):
        return parts
    match label:
        case np.datetime64() | np.timedelta64():
            return "numpy_time", [label.dtype.str, int(label.astype(np.int64))]
        case datetime() | time():
            # zoneinfo has a `key`, and pytz a `zone`. Any other keeps just its offset from UTC.
            zone = getattr(label.tzinfo, "key", None) or getattr(label.tzinfo, "zone", None)
            return "time" if isinstance(label, time) else "datetime", [label.isoformat(), zone]
        case date():
            return "date", [label.isoformat()]
        case timedelta():
            return "timedelta", [label.days, label.seconds, label.microseconds]
        case bytes():
            return "bytes", [label.hex()]
        case Decimal():
            return "decimal", [str(label)]
        case Fraction():
            return "fraction", [label.numerator, label.denominator]
        case complex():
            return "complex", [label.real, label.imag]
        case UUID():
            return "uuid", [str(label)]
    return None


def _take_apart_pandas(label: Any, pandas: Any) -> tuple[str, list[Any]] | None:
    match label:
        case pandas.Timestamp():
            zoned = label.to_pydatetime(warn=False) if label.tz else None
            return "pandas_timestamp", [label.to_datetime64(), zoned]
        case pandas.Timedelta():
            return "pandas_timedelta", [label.to_timedelta64()]
        case pandas.Period():
            return "pandas_period", [label.ordinal, label.freqstr]
        case pandas.Interval():
            return "pandas_interval", [label.left, label.right, label.closed]
    return ("pandas_na", []) if label is pandas.NA else None


def _in_zone(moment: datetime | time, zone: str | None) -> datetime | time:
    """Give `moment` its named zone, unless this machine lacks that or has other rules for it."""
    if zone is not None:
        with suppress(ZoneInfoNotFoundError):
            for fold in (0, 1):  # an hour comes twice when the clocks go back
                zoned = moment.replace(tzinfo=ZoneInfo(zone), fold=fold)
                if zoned.utcoffset() == moment.utcoffset():
                    return zoned
    return moment


def _timestamp(instant: np.datetime64, zoned: datetime | None) -> Any:
    stamp = _pandas().Timestamp(instant)
    return stamp if zoned is None else stamp.tz_localize("UTC").tz_convert(zoned.tzinfo)


def _pandas() -> Any:
    try:
        return import_module("pandas")
    except ImportError as error:
        raise ImportError("This file holds pandas labels. Run `pip install pandas`.") from error


LABEL_BUILDERS: dict[str, Callable[..., Any]] = {
    "numpy_time": lambda dtype, count: np.int64(count).astype(dtype),
    "datetime": lambda text, zone: _in_zone(datetime.fromisoformat(text), zone),
    "time": lambda text, zone: _in_zone(time.fromisoformat(text), zone),
    "date": date.fromisoformat,
    "timedelta": timedelta,
    "bytes": bytes.fromhex,
    "decimal": Decimal,
    "fraction": Fraction,
    "complex": complex,
    "uuid": UUID,
    "pandas_timestamp": _timestamp,
    "pandas_timedelta": lambda span: _pandas().Timedelta(span),
    "pandas_period": lambda ordinal, freq: _pandas().Period(ordinal=ordinal, freq=freq),
    "pandas_interval": lambda left, right, closed: _pandas().Interval(left, right, closed),
    "pandas_na": lambda: _pandas().NA,
}
