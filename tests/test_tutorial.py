"""Runs the code in the documentation. The tutorial gets a smaller step budget."""

import json
import re
import shutil
from pathlib import Path

import pytest

import rjax

DOCS_DIRECTORY = Path(__file__).parents[1] / "docs"


def read_code_blocks(page_name, language):
    page = (DOCS_DIRECTORY / page_name).read_text(encoding="utf-8")
    return re.findall(rf"```{language}\n(.*?)```", page, re.DOTALL)


@pytest.mark.slow
def test_notebook_produces_policy_that_runs_in_gymnasium(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cells = json.loads((DOCS_DIRECTORY / "api.ipynb").read_bytes())["cells"]
    code = "\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")
    namespace = {}
    exec(code, namespace)
    assert namespace["info"]["x_position"] > 20


@pytest.mark.slow
def test_tutorial_produces_policy_that_walks_on_target(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    code = "\n".join(read_code_blocks("tutorial.md", "python"))
    namespace = {}
    exec(code.replace("1_500_000", "500_000").replace("2_000_000", "800_000"), namespace)

    assert read_code_blocks("tutorial.md", "text")[0] in capsys.readouterr().out
    summary = namespace["new"].summary
    expert_score = namespace["old"].summary["target_score"]
    assert summary["original_score"] == pytest.approx(expert_score, rel=0.2)
    assert summary["source_score"] > 0.8 * summary["original_score"]
    # The maximum return is 1,250, and on some CPUs the zero-shot score exceeds a third of that.
    assert summary["target_score"] > min(3 * summary["zero_shot_score"], 1000)
    assert summary["env_steps"] <= 800_000
    assert namespace["data"].qpos[0] > 1

    # The run directory is self-contained and relocatable.
    for name in ("old.xml", "new.xml", "pair.toml", "cruise.py"):
        Path(name).unlink()
    assert rjax.eval(shutil.move("runs/new", "moved"))["score"] == summary["target_score"]


def test_environment_example_restarts_episodes_whose_alpha_jumps():
    namespace = {}
    exec(read_code_blocks("environment.md", "python")[0], namespace)
    state = namespace["state"]
    assert (state.episodes.alpha == 1).all()
    assert state.info["restarted"][0]
    assert not state.info["restarted"][-1]
