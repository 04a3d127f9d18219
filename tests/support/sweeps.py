"""Options and helpers for short transfers and sweeps on the puck pair."""

import csv

SMALL_RUN_OPTIONS = {
    "envs": 16,
    "unroll": 8,
    "width": 16,
    "minibatches": 2,
    "steps": 128 * 24,
    "episodes": 4,
    "discount": 0.5,
    "checkpoints": 2,
}


def read_csv_rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))
