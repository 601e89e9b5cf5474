#!/usr/bin/env bash
# Build .envs/STACK. Called by the Makefile, which passes CONDA (empty without one).
set -euo pipefail
cd "$(dirname "$0")/.."

stack=$1
env="$PWD/.envs/$stack"
export PIP_ROOT_USER_ACTION=ignore PYTHONNOUSERSITE=1

pip() { "$env/bin/python" -m pip --quiet "$@"; }
fail() { echo "error: $*" >&2; exit 1; }

create_with_conda() {
    echo "Building .envs/$stack from conda-forge (about two minutes)."
    local packages=(python=3.10 'mmcv=2.1.0=cpu*' 'pytorch=2.1.*=cpu*')
    if [[ $stack == onedl ]]; then packages=(python=3.11 'mmcv=2.2.0=cpu*_10'); fi
    "$CONDA" create --yes --quiet --prefix "$env" --override-channels --channel conda-forge \
        "${packages[@]}" torchvision pip
    # The fork installs into the same folder under another name.
    if [[ $stack == onedl ]]; then pip uninstall --yes mmengine-lite; fi
}

create_with_venv() {
    echo "Found no micromamba, mamba or conda, so mmcv must be compiled: about 15 minutes on"
    echo "two cores, and 8 GB of disk. With micromamba on PATH, set-up takes two minutes."
    "${PYTHON:-python3}" -m venv "$env"
    # Newer torch headers need C++20, which mmcv's build does not ask for.
    pip install torch==2.10.0 torchvision==0.25.0 ninja wheel 'setuptools>=80' psutil onedl-mmengine
    echo "Compiling mmcv..."
    PATH="$env/bin:$PATH" MAX_JOBS="${MAX_JOBS:-$(getconf _NPROCESSORS_ONLN)}" \
        pip install --no-build-isolation onedl-mmcv
}

[[ $stack == official || $stack == onedl ]] || fail "STACK is official or onedl, not '$stack'."

# Without the stamp a set-up was interrupted, and may have left half a package: start again.
if [[ ! -e $env/.ready ]]; then
    if [[ -n ${CONDA:-} ]]; then
        create=create_with_conda
    elif [[ $stack == official ]]; then
        fail "STACK=official needs micromamba, mamba or conda. Install one, or use STACK=onedl."
    else
        command -v "${CXX:-c++}" >/dev/null ||
            fail "compiling mmcv needs a C++ compiler. Install one, or install micromamba."
        "${PYTHON:-python3}" -c 'import sys; sys.exit(sys.version_info < (3, 10))' ||
            fail "Python 3.10 or later is needed. Name one with PYTHON=, or install micromamba."
        create=create_with_venv
    fi
    rm -rf "$env"
    $create
fi

rm -f "$env/.ready"
pip install --no-warn-conflicts --editable ".[$stack,det,cls,mol,onnx,dev]"
"$env/bin/python" -c 'import mmcv.ops, mmdet, mmpretrain, reot_mm'
touch "$env/.ready"
