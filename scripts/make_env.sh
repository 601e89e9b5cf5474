#!/usr/bin/env bash
# Build .envs/STACK. Called by the Makefile, which passes CONDA (empty without one).
set -euo pipefail
cd "$(dirname "$0")/.."

stack=$1
env="$PWD/.envs/$stack"
export PIP_ROOT_USER_ACTION=ignore PYTHONNOUSERSITE=1

pip() { "$env/bin/python" -m pip --quiet "$@"; }
fail() { echo "error: $*" >&2; exit 1; }

create_official() {
    [[ -n ${CONDA:-} ]] ||
        fail "STACK=official needs micromamba, mamba or conda. Install one, or use STACK=onedl."
    echo "Building .envs/official from conda-forge (about two minutes)."
    "$CONDA" create --yes --quiet --prefix "$env" --override-channels --channel conda-forge \
        python=3.10 'mmcv=2.1.0=cpu*' 'pytorch=2.1.*=cpu*' torchvision pip
}

create_onedl() {
    "${PYTHON:-python3}" -c 'import sys; sys.exit(sys.version_info < (3, 10))' ||
        fail "Python 3.10 or later is needed. Name one with PYTHON=."
    echo "Building .envs/onedl with pip (a few minutes, mostly for torch)."
    "${PYTHON:-python3}" -m venv "$env"
}

[[ $stack == official || $stack == onedl ]] || fail "STACK is official or onedl, not '$stack'."

# Without the stamp a set-up was interrupted, and may have left half a package: start again.
if [[ ! -e $env/.ready ]]; then
    rm -rf "$env"
    "create_$stack"
fi

rm -f "$env/.ready"
# Python compiles what it imports, which is a small part of all that.
pip install --no-compile --no-warn-conflicts --editable ".[$stack,det,cls,mol,onnx,dev]"
if [[ $stack == onedl && ! -d $env/beside ]]; then  # for one test, and off the others' path
    pip install --no-compile --no-warn-conflicts --target "$env/beside" transformers
fi
"$env/bin/python" -c 'import reot_mm, mmcv.ops, mmdet, mmpretrain'
touch "$env/.ready"
