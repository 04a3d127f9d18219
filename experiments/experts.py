"""Scores the built-in locomotion experts in Gymnasium."""

from common import GYMNASIUM_ENVS, evaluate_in_gymnasium, write_results

from rjax.morphology.loaders.load import find_robot_file
from rjax.utils.paths import BUILTIN_EXPERTS

EPISODE_COUNT = 100


def main() -> None:
    rows = []
    for name, policy_path in BUILTIN_EXPERTS.items():
        if name in GYMNASIUM_ENVS:
            scores = evaluate_in_gymnasium(policy_path, find_robot_file(name), name, EPISODE_COUNT)
            rows.append({"expert": name, "score": scores["score"]})
    print(*rows, sep="\n")
    write_results("experts", rows)


if __name__ == "__main__":
    main()
