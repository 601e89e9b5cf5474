#!/usr/bin/env bash
# Install the last commit into a venv as a user would, with only the given extras.
# Usage: scripts/try_install.sh onedl,det,cls wheel|git FOLDER; then run FOLDER/bin/reot.
set -euo pipefail
repository=$(git -C "$(dirname "$0")" rev-parse --show-toplevel)
extras=$1 source=$2 env=$(realpath -m "$3")
export PIP_ROOT_USER_ACTION=ignore
pip() { "$env/bin/python" -m pip --quiet "$@"; }

[[ -d $env ]] || "${PYTHON:-python3}" -m venv "$env"
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
if [[ $source == wheel ]]; then
    git clone --quiet "$repository" clone
    pip wheel --no-deps ./clone
    package="$(echo "$PWD"/*.whl)[$extras]"
else
    package="reot-mm[$extras] @ git+file://localhost$repository"
fi
pip uninstall --yes reot-mm
pip install --no-compile "$package"
"$env/bin/reot" doctor
