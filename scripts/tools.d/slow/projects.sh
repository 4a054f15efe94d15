# shellcheck shell=bash disable=SC2154 # `tools` is set by scripts/test-tools.
# The sources of real projects whose tests are full of keys, passwords and .env files.
projects=(django==5.1.4 flask==3.1.0 paramiko==3.5.0 requests==2.32.3 oauthlib==3.2.2 django-environ==0.11.2)
if stale projects "${projects[@]}"; then
    /usr/bin/python3 -m pip download -q --no-deps --no-binary "$(IFS=,; echo "${projects[*]%%=*}")" -d "$tools/projects" "${projects[@]}"
    echo "${projects[*]}" >"$tools/projects/.installed"
fi
