from datetime import UTC, datetime

import pytest

from stream_agg.errors import InputError
from stream_agg_adapters import read

MOMENT = datetime(2024, 3, 14, 15, 9, 26, tzinfo=UTC).timestamp()


def times(save, *cells, **options):
    rows = "".join(f't,a,x,"{cell}"\n' for cell in cells)
    return read(save("item,worker,label,time\n" + rows), **options)["time"].to_list()


SPELLINGS = [
    "1710428966",
    "1710428966,0",
    "1710428966000",
    "1710428966000000",
    "2024-03-14T15:09:26Z",
    "2024-03-14 15:09:26",
    "2024-03-14T20:39:26.000+05:30",
    "2024-03-14 11:09:26-0400",
    "2024-03-14 15:09:26 UTC",
    "2024/03/14 15:09:26",
    "3/14/2024 3:09:26 PM",
    "14/03/24 15:09:26",
    "14.03.2024 15:09:26",
    "Thu Mar 14 08:09:26 PDT 2024",
    "Thu, 14 Mar 2024 15:09:26 GMT",
    "March 14th, 2024 at 3:09:26 p.m.",
    "14-Mar-24 15:09:26",
]


@pytest.mark.parametrize("cell", [*SPELLINGS, "20240314150926", "20240314T150926Z", "45365.63155092593"])
def test_spellings(save, cell):
    assert times(save, cell, "") == [pytest.approx(MOMENT, abs=1e-3, rel=0), None]


def test_spellings_can_be_mixed(save):
    cells = [cell for cell in SPELLINGS if not cell.startswith("3/14")]
    assert times(save, *cells, "NA") == [pytest.approx(MOMENT, abs=1e-3, rel=0)] * len(cells) + [None]


def test_small_numbers_are_seconds(save):
    assert times(save, "0", "1.5", "45000") == [0, 1.5, 45000]


def test_midnight_and_noon(save):
    assert times(save, "1/1/1970 12:00 AM", "1/1/1970 12:00 PM", "1970-01-02") == [0, 43200, 86400]


def test_day_and_month_are_never_guessed(save):
    with pytest.raises(InputError, match="line 3: time '02/01/1970' can be read two ways; pass --date-order"):
        times(save, "01/01/1970", "02/01/1970")
    assert times(save, "02/01/1970", date_order="dmy") == [86400]
    assert times(save, "02/01/1970", date_order="mdy") == [31 * 86400]
    assert times(save, "02/01/1970", "13/01/1970") == [86400, 12 * 86400]
    with pytest.raises(InputError, match=r"line 3: .* the other way round"):
        times(save, "13/01/1970", "01/13/1970")


@pytest.mark.parametrize(
    "cell", ["soon", "2024-02-30", "2024-03-14 25:00", "2024-03-14 10:00 XYZ", "inf", "10:00"]
)
def test_what_is_no_time_is_refused(save, cell):
    with pytest.raises(InputError, match=f"line 3: time '{cell}' is not a date.*--time none"):
        times(save, "2024-03-14T10:00:00", cell)
    assert "time" not in read("a.csv", time="none")


def test_date_and_clock_in_two_columns(save):
    assert read(save("item,worker,label,Date,Time\nt,a,x,14/03/2024,15:09:26\n"))["time"][0] == MOMENT


def test_days_as_a_spreadsheet_counts_them(save):
    assert times(save, "45365", "45365.5") == times(save, "2024-03-14", "2024-03-14 12:00")
