#!/usr/bin/env bash
# Times the README's transfer from a fresh install in a new virtual environment outside the
# checkout. Run it on an idle machine.
#
#   experiments/first_run.sh wheel|git [OPTION...]
set -euo pipefail
install_source=$1
shift
checkout=$(cd "$(dirname "$0")/.." && pwd)
uv=$checkout/scripts/uv
temporary_directory=$(mktemp -d)
trap 'rm -rf "$temporary_directory"' EXIT
cd "$temporary_directory"

"$uv" venv --quiet --python "$(cat "$checkout/.python-version")" venv
if [ "$install_source" = wheel ]; then
  "$uv" build --quiet --wheel --out-dir . "$checkout"
  "$uv" pip install --quiet --python venv rjax-*.whl
else
  "$uv" pip install --quiet --python venv "git+file://$checkout"
fi
time venv/bin/rjax transfer ant-length-mass "$@"
