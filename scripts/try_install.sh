#!/usr/bin/env bash
# Install the last commit as a user would, beside only what one job needs. Needs micromamba.
# Usage: scripts/try_install.sh det|cls|mol wheel|git FOLDER; then run FOLDER/bin/reot.
set -euo pipefail
repository=$(git -C "$(dirname "$0")" rev-parse --show-toplevel)
extra=$1 source=$2 env=$(realpath -m "$3")
export PIP_ROOT_USER_ACTION=ignore PYTHONNOUSERSITE=1
pip() { "$env/bin/python" -m pip --quiet "$@"; }

case $extra in
    det) compiled=(torchvision 'mmcv=2.1.0=cpu*') toolkit=(mmdet) ;;
    cls) compiled=(torchvision) toolkit=(mmengine 'mmcv-lite<2.2' mmpretrain) ;;
    mol) compiled=() toolkit=(mmengine) ;;
    *) echo "error: the extra is det, cls or mol, not '$extra'." >&2; exit 1 ;;
esac
[[ -d $env ]] || micromamba create --yes --quiet --prefix "$env" --override-channels \
    --channel conda-forge python=3.10 'pytorch=2.1.*=cpu*' pip "${compiled[@]}"

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
if [[ $source == wheel ]]; then
    git clone --quiet "$repository" clone
    pip wheel --no-deps ./clone
    package="$(echo "$PWD"/*.whl)[$extra]"
else
    package="reot-mm[$extra] @ git+file://$repository"
fi
pip uninstall --yes reot-mm
# torch 2.1 needs numpy 1, and mmengine needs pkg_resources.
pip install 'numpy<2' 'setuptools<81' "${toolkit[@]}" "$package"
"$env/bin/reot" doctor
