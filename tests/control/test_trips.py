import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from mfjax.control import Vehicles
from mfjax.trips import read_trips

BOUNDS = (10, 50, 12, 52)
HEADER = "fare,pickup_datetime,pickup_longitude,pickup_latitude,dropoff_longitude,dropoff_latitude"
ROWS = """\
7.5,2015-06-02 00:10:00,10.5,50.5,11.5,50.5
7.5,2015-06-02 11:59:59,10.5,50.5,11.5,50.5
7.5,2015-06-02 12:00:00,10.5,50.5,10.5,51.5
7.5,2015-06-02 23:30:00,12.0,50.25,11.5,51.5
7.5,2015-06-02 09:00:00,,50.5,11.5,51.5
7.5,2015-06-02 09:00:00,0,0,11.5,51.5
7.5,2015-06-02 09:00:00,10.5,50.5,13.5,51.5
"""
CLEAN = f"{HEADER}\n{ROWS}"
DROPPED = {"blank": 1, "not_a_number": 0, "zero": 1, "no_time": 0, "out_of_bounds": 1}
NEW_YORK = Path(__file__).parents[3] / "shared/data/nyc_yellow_34k.csv"


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        path = tmp_path / "trips.csv"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_trips(path, **{"grid": 2, "bounds": BOUNDS} | options)

    return read


def assert_is_clean_result(trips):
    assert (trips.kept, trips.dropped) == (4, DROPPED)
    np.testing.assert_allclose(trips.pickups, [0.75, 0.25, 0, 0])
    np.testing.assert_allclose(
        trips.destinations, [[0, 2 / 3, 1 / 3, 0], [0, 0, 0, 1], [0, 0, 1, 0], [0, 0, 0, 1]]
    )


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.upper(),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\n\n"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace(",", ";").replace(".", ","),
        "\ufeff" + CLEAN,
        ("Trips of Besançon, June\n\n" + CLEAN).encode("cp1252"),
        "Fare,Time,Start Lng,Start Lat,End Lng,End Lat\n" + ROWS,
        "f,t,PickupCentroidLongitude,PickupCentroidLatitude,lon_dest,lat_dest\n" + ROWS,
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(read, text):
    assert_is_clean_result(read(text))


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        (ROWS, (2, 3, 4, 5)),
        (CLEAN, (2, 3, 4, 5)),
        ("June\n" + ROWS, (2, 3, 4, 5)),
        ("f,t,A,B,C,D\n" + ROWS, ("a", "B", "C", 5)),
        (CLEAN.replace("dropoff_latitude", "other"), {"dropoff_latitude": "other"}),
    ],
)
def test_columns_by_name_or_position(read, text, columns):
    assert_is_clean_result(read(text, columns=columns))


def test_parquet_and_compressed_files_with_reordered_columns(tmp_path):
    (tmp_path / "trips.csv.gz").write_bytes(gzip.compress(CLEAN.encode()))
    table = pd.read_csv(tmp_path / "trips.csv.gz", parse_dates=["pickup_datetime"]).iloc[:, ::-1]
    table.to_parquet(tmp_path / "trips.parquet")
    table.to_csv(tmp_path / "reversed.csv")
    for name in ("trips.csv.gz", "trips.parquet", "reversed.csv"):
        assert_is_clean_result(read_trips(tmp_path / name, 2, BOUNDS))
        assert read_trips(tmp_path / name, 2, BOUNDS, periods=2).pickups[1].tolist() == [0.5, 0.5, 0, 0]


@pytest.mark.parametrize(
    "times",
    [
        ["2015-06-02T00:10:00-04:00", "02.06.2015 11:59", "2 June 2015 12:00", "23:30:00.5"],
        ["6/2/15 12:10 AM", "6/2/15 11:59:59 a.m.", "6/2/15 12:00PM", "6/2/15 11:30\u202fpm"],
        ["0", "11", "12", "23"],
    ],
)
def test_time_of_day_in_any_spelling(read, times):
    rows = [row.replace(row.split(",")[1], time) for row, time in zip(ROWS.splitlines(), times, strict=False)]
    trips = read("\n".join([HEADER, *rows]), periods=2)
    np.testing.assert_allclose(trips.pickups, [[1, 0, 0, 0], [0.5, 0.5, 0, 0]])
    np.testing.assert_allclose(trips.destinations[:, 0], [[0, 1, 0, 0], [0, 0, 1, 0]])


def test_text_in_place_of_a_number_or_a_time_is_counted(read):
    trips = read(CLEAN + "1,noon,10.5,50.5,11.5,50.5\n1,9:00,unknown,50.5,11.5,50.5\n", periods=2)
    assert trips.dropped == DROPPED | {"not_a_number": 1, "no_time": 1}


def test_outliers_do_not_stretch_the_bounds(read):
    points = np.random.default_rng(0).uniform([10, 50] * 2, [12, 52] * 2, (500, 4))
    points[:40, 0], points[40:43, 3], points[43, 1] = -170, 55, 1e9
    trips = read(pd.DataFrame(points).to_csv(index=False, header=False), columns=range(4), bounds=None)
    np.testing.assert_allclose(trips.bounds, BOUNDS, atol=0.02)
    assert (trips.kept, trips.dropped["out_of_bounds"]) == (456, 44)


def test_a_fine_grid_stores_only_its_routes(read):
    trips = read(CLEAN, grid=300)
    assert trips.shares.size < 300**2 + trips.kept
    assert Vehicles(trips).layout == (300, 300)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("", {}, "no usable rows"),
        (HEADER, {}, "no usable rows"),
        (HEADER + "\n1,9:00,0,0,0,0\n", {}, "no usable rows.*'zero': 1"),
        (CLEAN, {"bounds": (50, 10, 52, 12)}, "no usable rows within bounds"),
        (CLEAN, {"bounds": (12, 50, 10, 52)}, "west < east"),
        (ROWS, {}, "no coordinate columns.*without a header"),
        ("PULocationID,DOLocationID\n1,2\n", {}, "no coordinate columns.*PULocationID"),
        (CLEAN.replace("fare", "start_lat"), {}, "could be any of"),
        (CLEAN.replace("pickup_datetime", "x"), {"periods": 2}, "no time column"),
        (HEADER + "\n1,1433243969,10.5,50.5,11.5,50.5\n", {"periods": 2}, "local time"),
        (CLEAN, {"columns": (2, 3, 4, 9)}, r"dropoff_latitude \(9\)"),
        (CLEAN, {"columns": (2, 3, 2, 3)}, "must all differ"),
        (CLEAN, {"columns": (2, 3)}, "columns must list"),
        (CLEAN, {"grid": 0}, "grid must be"),
        (CLEAN.encode("utf-16"), {}, "encoding="),
    ],
)
def test_an_unusable_file_or_option_is_named(read, text, options, message):
    with pytest.raises(ValueError, match=message):
        read(text, **options)


@pytest.mark.skipif(not NEW_YORK.exists(), reason="the New York trips are not part of the repository")
def test_new_york():
    trips = read_trips(NEW_YORK, 25, (-74.02, 40.70, -73.93, 40.82), columns=(3, 4, 5, 6))
    assert (trips.kept, sum(trips.dropped.values())) == (29_623, 34_080 - 29_623)
