import gzip
import io
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from mfjax.control import Vehicles
from mfjax.trips import files, read_trips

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

pytestmark = pytest.mark.filterwarnings("ignore:.*trips were dropped")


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
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n7.5", '\n"1",7.5'),
        CLEAN.replace("\n7.5", ",\n7.5"),
        '"Trips,\nJune"\n' + CLEAN,
        CLEAN.replace("7.5", '"7.5', 1).replace("\n7.5,2015-06-02 23", '\n7.5",2015-06-02 23'),
        CLEAN.replace("7.5", '"7.5'),
        CLEAN.replace("7.5", '"a note,\non two lines"'),
        pytest.param(CLEAN.replace("7.5", "x" * 200_000, 1), id="a long cell"),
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
        ("PULocationID,DOLocationID\n1,2\n", {}, "PULocationID.*only zones, so pass zones="),
        ('TRIP_ID,POLYLINE\n1,"[[-8.6,41.1],[-8.7,41.2]]"\n', {}, "as a polyline"),
        (
            CLEAN.replace("dropoff_l", "l_").replace("l_ongitude", "end_lat").replace("l_atitude", "end_lon"),
            {},
            "swapped at one end",
        ),
        (CLEAN.replace("\n7.5", "\n1,7.5"), {}, "more cells than its header"),
        (
            HEADER + "".join(f"\n1,2015-06-0{day}T04:00Z,11,51,11,51" for day in range(1, 9)),
            {"periods": 2},
            "only dates",
        ),
        (CLEAN, {"encoding": "utf-9"}, "unknown encoding"),
        (CLEAN, {"timezone": "Mars/Olympus"}, "No time zone"),
        (CLEAN, {"grid": 100_000}, "100,000 × 100,000 cells needs"),
        (CLEAN.replace("fare", "start_lat"), {}, "could be any of"),
        (CLEAN.replace("pickup_datetime", "x"), {"periods": 2}, "no time column"),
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


def test_every_row_is_kept_or_counted_whatever_its_quotes(read, monkeypatch):
    monkeypatch.setattr(files, "_BLOCK", 200)
    random = np.random.default_rng(0)
    notes = ['"N', 'N"', '5" pipe', '"a, b"', '"two\nlines"', '""', '"say ""hi"""', *"N" * 20]
    for _ in range(10):
        rows = [f"{note},10.5,50.5,11.5,51.5,end" for note in random.choice(notes, 200)]
        assert read("\n".join(["note,start_lon,start_lat,end_lon,end_lat,last", *rows])).kept == 200


def zipped(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, contents in members.items():
            archive.writestr(name, contents)
    return buffer.getvalue()


def test_zips_as_they_are_published_and_lists_of_files(tmp_path):
    early, late = (HEADER + "\n" + "".join(rows) for rows in np.split(ROWS.splitlines(True), [3]))
    clutter = {"2015/": "", "__MACOSX/2015/._a.csv": b"\0\5\x16\7", "README.txt": "Our data", ".DS_Store": ""}
    members = clutter | {
        "2015/a.txt": early,
        "licence.pdf": b"%PDF\0",
        "2015/b.zip": zipped({"b.CSV": late.replace(",", ";")}),
    }
    (tmp_path / "year.zip").write_bytes(
        zipped(members | {"stations.csv": "id,name,latitude,longitude\n1,a,2,3"})
    )
    with pytest.warns(UserWarning, match="left out .*stations.csv"):
        assert_is_clean_result(read_trips(tmp_path / "year.zip", 2, BOUNDS))
    (tmp_path / "a.csv").write_text(early)
    (tmp_path / "b.zip").write_bytes(zipped({"b.txt": late}))
    assert_is_clean_result(read_trips([tmp_path / "a.csv", str(tmp_path / "b.zip")], 2, BOUNDS))


@pytest.mark.parametrize(
    ("name", "contents", "message"),
    [
        ("a.zip", zipped({"a.csv": CLEAN})[:-30], "cut short"),
        ("a.csv.gz", gzip.compress(CLEAN.encode())[:-30], "cut short"),
        ("a.csv.bz2", CLEAN.encode(), "damaged"),
        ("a.csv.xz", CLEAN.encode(), "damaged"),
        ("a.zip", zipped({}), "empty"),
        ("a.parquet", b"PAR1 and no more", "Parquet"),
        ("a.xlsx", zipped({"xl/workbook.xml": ""}), "save it as CSV"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_opened_is_named(tmp_path, name, contents, message):
    (tmp_path / name).write_bytes(contents)
    with pytest.raises(ValueError, match=f"{name}: .*{message}"):
        read_trips(tmp_path / name)


def test_zones_in_place_of_coordinates(read, tmp_path):
    text = "pickup_time,PULocationID,DOLocationID\n1:00,1,2\n2:00,1.0,2\n13:00,2,3\n4:00,,2\n5:00,264,1\n"
    places = {1: (10.5, 50.5), 2: (11.5, 50.5), 3: (11.5, 51.5)}
    table = pd.DataFrame(
        [(k, "name", y, x) for k, (x, y) in places.items()], columns=["LocationID", "zone", "lat", "lon"]
    )
    table.to_csv(tmp_path / "zones.csv", index=False, sep=";")
    for zones in (places, table, table.set_index("LocationID"), tmp_path / "zones.csv"):
        trips = read(text, zones=zones, periods=2)
        assert trips.pickups.tolist() == [[1, 0, 0, 0], [0, 1, 0, 0]]
        assert trips.destinations[0, 0, 1] == trips.destinations[1, 1, 3] == 1
        assert (trips.kept, trips.dropped["blank"], trips.dropped["unknown_zone"]) == (3, 1, 1)
    with pytest.raises(ValueError, match="needs each one's number, longitude and latitude"):
        read(text, zones=table[["LocationID", "zone"]])


@pytest.mark.parametrize("seed", range(5))
def test_default_bounds_keep_an_airport_and_drop_strays(read, seed):
    random = np.random.default_rng(seed)
    centre, airport = np.array([-73.98, 40.75]), random.choice([-1, 1], 2) * random.uniform(0.1, 0.6, 2)
    points = centre + random.uniform(-0.02, 0.02, (3000, 2, 2))
    points[:30, 1] += airport
    points[30:32, 0] -= 2 * airport
    points[32:34] = points[32:34, :, ::-1]
    text = pd.DataFrame(points.reshape(-1, 4)).to_csv(index=False, header=False)
    assert read(text, columns=range(4), bounds=None).kept == 2996


def test_a_real_share_of_dropped_rows_is_said(read):
    with pytest.warns(UserWarning, match="42.9% of 7 trips were dropped: 1 blank, 1 zero, 1 out of bounds"):
        read(CLEAN)
