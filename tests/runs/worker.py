"""A small sweep in its own process: `worker.py KIND DIRECTORY [FLAGS]`. It prints a line for each chunk."""

import argparse
import os
import signal
import sys
import threading
import time
from pathlib import Path

import jax

import mfjax
from mfjax.cli.machine import Machine


def experiment(kind):
    if kind == "exact":
        game = mfjax.make("four_rooms", size=7, horizon=6)
        return mfjax.OMD(game, iterations=8), 1, {"learning_rate": [0.05, 0.1, 0.2, 0.3, 0.4]}
    if kind == "deep":
        sizes = {"samples": 64, "batch_size": 16, "updates": 2, "network": mfjax.MLP((8,))}
        return mfjax.DMOMD(mfjax.make("sis", horizon=4), iterations=5, **sizes), 5, {}
    game = mfjax.make("swarm", cells=12, horizon=4)
    return mfjax.SafeUCRL(game, constraint=mfjax.MinEntropy(0.9), episodes=6, updates=2), 2, {}


def die_during_save(folder, number):
    while not any(folder.glob(f"{number}.*/*")):
        time.sleep(0.0005)
    os.kill(os.getpid(), signal.SIGKILL)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("kind")
    parser.add_argument("directory", type=Path)
    parser.add_argument("--devices", type=int, default=1)
    parser.add_argument("--width", type=int)
    parser.add_argument("--process", nargs=2, type=int, help="port and index")
    parser.add_argument("--die-in-save", type=int, help="the number of the checkpoint")
    parser.add_argument("--stop-at", type=int, help="the chunk after which to send itself SIGTERM")
    flags = parser.parse_args()
    jax.config.update("jax_num_cpu_devices", flags.devices)
    if flags.process:
        # Without this, Gloo listens on whatever address the host's name has.
        from jax._src.lib import _jax

        collectives = _jax.make_gloo_tcp_collectives
        _jax.make_gloo_tcp_collectives = lambda **options: collectives(**options, hostname="127.0.0.1")
    Machine(coordinator=flags.process and (f"127.0.0.1:{flags.process[0]}", 2, flags.process[1])).set_up()
    if flags.die_in_save:
        arguments = flags.directory / "checkpoints", flags.die_in_save
        threading.Thread(target=die_during_save, args=arguments, daemon=True).start()
    chunks = []

    def report(rows):
        chunks.append(rows)
        print("chunk", rows.iteration.min(), rows.seed.nunique() * rows.setting.nunique(), flush=True)
        if len(chunks) == flags.stop_at:
            signal.raise_signal(signal.SIGTERM)

    options = {"callback": report, "checkpoint_every": 0, "runs_per_device": flags.width}
    try:
        runs = mfjax.sweep(*experiment(flags.kind), flags.directory, **options)
    except ValueError as error:
        sys.exit(f"refused: {error}")
    print("done", jax.device_count(), runs.final.sum())


if __name__ == "__main__":
    main()
