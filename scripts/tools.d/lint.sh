# shellcheck shell=bash
debian shellcheck:shellcheck
from_pip lint ruff==0.14.0 mypy==1.18.2
