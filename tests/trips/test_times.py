import datetime

import numpy as np
import pandas as pd
import pytest

from mfjax.trips import read_trips

HALF_PAST_FOUR = 1433262600  # 2015-06-02 16:30 UTC
pytestmark = pytest.mark.filterwarnings("ignore:epoch times")


@pytest.fixture
def hour(tmp_path):
    """The time of a file's one trip, to the half hour."""

    def hour(times, suffix="csv", **options):
        places = {"start_lon": 1.0, "start_lat": 1.0, "end_lon": 2.0, "end_lat": 2.0}
        times = times if isinstance(times, dict) else {"pickup_time": times}
        getattr(pd.DataFrame([times | places]), f"to_{suffix}")(tmp_path / f"trips.{suffix}")
        return (
            np.argmax(read_trips(tmp_path / f"trips.{suffix}", 2, periods=48, **options).pickups.sum(1)) / 2
        )

    return hour


@pytest.mark.parametrize(
    "time",
    [
        "2015-06-02 16:30:00 America/New_York",
        "2015-06-02 4:30 PM America/New_York",
        "02/06/2015 4:30:00 p. m.",
        "6/2/15 4:30p",
        "02JUN15:16:30:00",
        "02JUN2015:16:30:00.000",
        "02/Jun/2015:16:30:00 -0400",
        "2015:06:02 16:30:00",
        "2015-06-02-16:30",
        "20150602T163000-04:00",
        "20150602T163000+01:00",
        "16:30 am 2. Juni 2015",
        "16h30",
        "02:06:2015 16:30",
        20150602163000,
        201506021630,
        0.6875,
        "0,6875",
        42157.6875,
        16.5,
        HALF_PAST_FOUR,
        HALF_PAST_FOUR * 1000,
        HALF_PAST_FOUR * 10**9,
    ],
)
def test_half_past_four_in_any_spelling(hour, time):
    assert hour(time) == 16.5


@pytest.mark.parametrize(
    "time", ["2015-06-02 04:30:00 America/New_York", "02JUN15:04:30:00", "2015-06-02T04:30Z"]
)
def test_the_morning_stays_the_morning(hour, time):
    assert hour(time) == 4.5


@pytest.mark.parametrize(
    "time",
    [
        datetime.time(16, 30),
        datetime.timedelta(hours=16.5),
        pd.Timestamp("2015-06-02 16:30", tz="Asia/Tokyo"),
    ],
)
def test_parquets_own_kinds_of_time(hour, time):
    assert hour(time, "parquet") == 16.5


@pytest.mark.parametrize(
    ("time", "cause"),
    [
        ("12:23.9", "minutes and seconds"),
        ("42:23", "minutes and seconds"),
        ("2015/6/2 下午 4:30", "12 hours"),
        ("2015/6/2 PM 4:30", "12 hours"),
        ("2015-06-02", "no time of day"),
        ("2015-06-02 00:00:00", "only dates"),
        ("1.43326E+12", "rounded to hours"),
        (42157, "not hours"),
        (1630, "not hours"),
    ],
)
def test_an_unusable_time_is_refused_or_gives_way_to_a_usable_one(hour, time, cause):
    with pytest.raises(ValueError, match=f"'pickup_time'.*{cause}"):
        hour(time)
    assert hour({"pickup_time": time, "hour": 16}) == 16
    with pytest.raises(ValueError, match="'hour' is usable"):
        hour({"booked": time, "hour": 16}, columns={"pickup_time": "booked"})


def test_a_timestamp_outranks_a_duration_and_a_rounded_fraction_keeps_its_hour(hour):
    assert hour({"time": 12, "start_date": "2015-06-02 16:30"}) == 16.5
    assert hour({"date": "2015-06-02 16:30", "time": "00:12:10"}) == 16.5
    assert hour({"date": "2015-06-02", "time": "16:30"}) == 16.5
    assert hour(0.0833) == 2


def test_a_timezone_converts_only_times_that_have_one(hour):
    times = HALF_PAST_FOUR, "2015-06-02T16:30:00Z", "2015-01-02 17:30:00+00:00", "2015-06-02 12:30"
    times += (
        "12:30 02-06-2015",
        "20150602T163000Z",
        "Tue Jun 2 16:30:00 UTC 2015",
        "02/Jun/2015:18:30:00 +0200",
    )
    times += (
        "Tue Jun 2 2015 18:30:00 GMT+0200 (CEST)",
        "2015-06-02 16:30:00 +0000 UTC",
        "2015-06-02T16:30Z[UTC]",
    )
    assert [hour(time, timezone="America/New_York") for time in times] == [12.5] * 11
    with pytest.warns(UserWarning, match="read in UTC"):
        hour(HALF_PAST_FOUR)
