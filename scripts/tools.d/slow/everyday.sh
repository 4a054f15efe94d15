# shellcheck shell=bash
debian mvn:maven chromium:chromium /usr/lib/postgresql:postgresql /usr/share/doc/python3-venv:python3-venv
from_npm managers pnpm@10.34.9 yarn@1.22.22 bun@1.3.0
from_npm husky husky@9.1.7
from_pip pipx pipx==1.8.0
for environment in mise:mise=2026.4.3 conda:python=3.12; do
    # shellcheck disable=SC2154
    [ -d "$tools/${environment%:*}" ] || micromamba create -qy -p "$tools/${environment%:*}" -c conda-forge "${environment#*:}"
done
