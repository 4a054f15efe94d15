# shellcheck shell=bash
debian mvn:maven chromium:chromium /usr/lib/postgresql:postgresql /usr/share/doc/python3-venv:python3-venv
from_npm managers pnpm@10.34.9 yarn@1.22.22 bun@1.3.0
from_pip pipx pipx==1.8.0
from_conda mise mise=2026.4.3
from_conda conda python=3.12
from_conda bazel bazel=9.0.0
