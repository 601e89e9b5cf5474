CONDA := $(firstword $(foreach tool,micromamba mamba conda,$(shell command -v $(tool))))
# The official stack's mmcv comes from conda-forge; onedl needs only pip.
STACK ?= $(if $(CONDA)$(wildcard .envs/official/.ready),official,onedl)
ENV := .envs/$(STACK)
RUN := PYTHONNOUSERSITE=1 $(ENV)/bin/python -m

# The environments are installed without bytecode, which every process would otherwise make anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint env importers

demo: env
	$(RUN) reot_mm demo $(ARGS)

test: env
	$(RUN) pytest --numprocesses 2 --dist worksteal $(ARGS)

lint: env
	$(RUN) ruff check .
	$(RUN) ruff format --check .
	$(RUN) mypy --cache-dir .mypy_cache/$(STACK)

env: $(ENV)/.ready

# The labelling tools that tests import our COCO files with: 1.5 GB, and off the others' path.
importers: env
	test -e $(ENV)/importers/.ready || { rm -rf $(ENV)/importers && $(RUN) pip install --quiet \
		--no-compile --no-warn-conflicts --target $(ENV)/importers datumaro label-studio-sdk && \
		touch $(ENV)/importers/.ready; }

$(ENV)/.ready: pyproject.toml scripts/make_env.sh
	@CONDA='$(CONDA)' bash scripts/make_env.sh '$(STACK)'
