"""mfjax beside its peers, on the same work, each in a fresh process. The peers get one core.

python -m bench.peers
"""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tyro

import mfjax
from bench import floors, peer_runs, safe_speed
from bench.timing import OUT, Row, isolated, on_host, report, time_training, with_peak


def row(work: str, peer: str, theirs: Row, ours: Row, seconds: float) -> Row:
    if "curve" in theirs:
        np.testing.assert_allclose(
            ours["curve"][1:][: len(theirs["curve"])], theirs["curve"], rtol=2e-3, err_msg=work
        )
    return {
        "work": work,
        "peer": peer,
        "peer ms": 1e3 * theirs["seconds"],
        "mfjax ms": 1e3 * seconds,
        "ratio": theirs["seconds"] / seconds,
        "compile s": ours.get("compile_s", ""),
        "peer MiB": theirs.get("peak_mib", ""),
        "mfjax MiB": ours["peak_mib"],
    }


def _omd(name: str, parameters: dict[str, Any], rate: float) -> Row:
    return time_training(mfjax.OMD(mfjax.make(name, **parameters), 2000, rate))


def _published(solver: str, settings: dict[str, Any]) -> Row:
    return time_training(
        getattr(mfjax, solver).published(mfjax.make("four_rooms"), iterations=10, **settings)
    )


def _safe_step(case: tuple[str, str]) -> Row:
    return {"seconds": safe_speed.step_seconds(safe_speed.authors_config(*case))}


def _ours(function: Callable[..., Row], *arguments: Any) -> Row:
    return isolated(with_peak, function, *arguments)


def _theirs(function: Callable[..., Row], *arguments: Any) -> Row:
    """MFGLib has no device option, and OpenSpiel's calls on one observation gain nothing from one."""
    return on_host(with_peak, function, *arguments)


def rows() -> Iterator[Row]:
    ours = _ours(_omd, "four_rooms", {}, 0.1)
    theirs = _theirs(peer_runs.openspiel_omd, 5)
    yield row(
        "OMD iteration with exploitability, four rooms", "OpenSpiel", theirs, ours, ours["warm_s"] / 2000
    )
    for name, parameters, their_name in [
        ("sis", {"horizon": 51}, "susceptible_infected"),
        ("building_evacuation", {}, "building_evacuation"),
    ]:
        ours, theirs = _ours(_omd, name, parameters, 1.0), _theirs(peer_runs.mfglib_omd, their_name, 200)
        yield row(f"the same, {name}", "MFGLib", theirs, ours, ours["warm_s"] / 2000)

    # Both sides sample 1,000 episodes and take a gradient step of 128 for every 64 transitions.
    ours = _ours(_published, "DMOMD", {"rounds": 125, "samples": 320, "updates": 5})
    theirs = _theirs(peer_runs.openspiel_dmomd)
    yield row("D-MOMD iteration, 40,000 transitions", "OpenSpiel", theirs, ours, ours["warm_s"] / 10)

    # A fifth of the example's iteration: 600 episodes with a step for every 40 transitions, then the average.
    work = {"rounds": 75, "samples": 320, "updates": 8, "response_samples": 800, "average_updates": 400}
    ours, theirs = _ours(_published, "DAFP", work), _theirs(peer_runs.openspiel_dafp, 600, 20, 400)
    yield row("D-AFP iteration, 24,800 transitions", "OpenSpiel", theirs, ours, ours["warm_s"] / 10)

    rates = [on_host(floors.matrix_rate)]
    for case, recorded in safe_speed.AUTHORS_SECONDS.items():
        ours = _ours(_safe_step, case)
        rates.append(on_host(floors.matrix_rate))
        # The higher rate favours the authors, should the machine's speed change meanwhile.
        theirs = {"seconds": recorded * safe_speed.AUTHORS_MATRIX_RATE / max(rates[-2:])}
        work = f"Safe gradient step, {case[0]}, {case[1]} dynamics"
        yield row(work, "authors' recorded time, scaled by matrix rate", theirs, ours, ours["seconds"])


def main(out: Path = OUT) -> None:
    report("peers", rows(), out)


if __name__ == "__main__":
    tyro.cli(main)
