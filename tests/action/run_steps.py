"""Runs the shell steps of action.yml as GitHub's runner would, and prints the action's outputs.

Usage: run_steps.py INPUT=VALUE...

Steps that use another action are left out. RUNNER_TEMP and GITHUB_STEP_SUMMARY must be set.
"""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import yaml

ACTION_PATH = Path(__file__).resolve().parents[2]
EVENT = {"github.token": "token", "github.event.pull_request.number": "7"}


def expand(text: str, context: dict[str, str]) -> str:
    return re.sub(r"\$\{\{ (.*?) \}\}", lambda found: context[found[1]], text)


def main() -> int:
    action = yaml.safe_load((ACTION_PATH / "action.yml").read_text())
    given = dict(argument.split("=", 1) for argument in sys.argv[1:])
    context = dict(EVENT)
    for name, declared in action["inputs"].items():
        value = given.pop(name) if name in given else expand(declared["default"], context)
        context[f"inputs.{name}"] = value
    assert not given, f"the action has no such inputs: {given}"

    status = 0
    for step in (step for step in action["runs"]["steps"] if "run" in step):
        with tempfile.NamedTemporaryFile("r") as outputs:
            own = {name: expand(value, context) for name, value in step.get("env", {}).items()}
            runner = {"GITHUB_ACTION_PATH": str(ACTION_PATH), "GITHUB_OUTPUT": outputs.name}
            status = subprocess.call(
                [step["shell"], "-eo", "pipefail", "-c", expand(step["run"], context)],
                cwd=expand(step.get("working-directory", "."), context),
                env={**os.environ, **runner, **own},
                stdout=sys.stderr,
            )
            for name, value in (line.split("=", 1) for line in outputs.read().splitlines()):
                context[f"steps.{step['id']}.outputs.{name}"] = value
        if status != 0:
            break
    for name, declared in action["outputs"].items():
        print(f"{name}={expand(declared['value'], context)}")
    return status


if __name__ == "__main__":
    sys.exit(main())
