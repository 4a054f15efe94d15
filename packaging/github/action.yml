name: blindado
description: Runs an AI agent in a cage, on a branch of its own, and puts the summary on the job's page.
inputs:
  command:
    description: The agent's program and its arguments, quoted as in a shell. Pass outside text to it in variables, never inline.
    required: true
  branch:
    description: The branch that gets the agent's commits. The action does not push it.
    required: true
  flags:
    description: More flags for `blindado run`.
    default: --timeout 30m
outputs:
  report:
    description: The file with the run's report.
    value: ${{ steps.run.outputs.report }}
runs:
  using: composite
  steps:
    - name: Install blindado, unless the runner has it
      shell: bash
      run: |
        if ! command -v blindado >/dev/null; then
          cargo install --locked --path "$GITHUB_ACTION_PATH/../.." --root "$RUNNER_TEMP/blindado"
          # Ubuntu lets a program make user namespaces only with an AppArmor profile.
          sudo "$RUNNER_TEMP/blindado/bin/blindado" setup --yes
        fi
    - name: Run the agent
      id: run
      shell: bash
      env:
        AGENT_COMMAND: ${{ inputs.command }}
        BRANCH: ${{ inputs.branch }}
        FLAGS: ${{ inputs.flags }}
      run: |
        report=$(mktemp -p "$RUNNER_TEMP" blindado-XXXXXX.json) token=$(od -An -N16 -tx1 /dev/urandom | tr -d ' ') status=0
        echo "report=$report" >>"$GITHUB_OUTPUT"
        # In an array, && and the like are errors. On a command line, what follows them would run outside the cage.
        words=()
        assignment="words=($FLAGS"$'\n'"-- $AGENT_COMMAND"$'\n)'
        if ! bash -nc "$assignment"; then
          echo '::error::command takes one program and its arguments; put other commands in steps of their own'
          exit 2
        fi
        eval "$assignment"
        # Otherwise the runner would obey a line such as ::add-mask:: that the agent prints.
        echo "::stop-commands::$token"
        blindado run --negar --branch "$BRANCH" --report "$report" "${words[@]}" 2>&1 </dev/null || status=$?
        printf '\n::%s::\n' "$token"
        blindado report --markdown "$report" >>"$GITHUB_STEP_SUMMARY" || true
        exit "$status"
