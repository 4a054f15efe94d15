# A job to include. Its runner needs the container options of docs/containers.md, and the image needs the agent.
blindado:
  image: registry.example.com/blindado:0.1.0
  rules:
    - if: $CI_PIPELINE_SOURCE == "schedule"
  variables:
    BRANCH: nightly
    TASK: Fix the failing tests, and commit.
  script:
    # The runner's checkout is root's, and its address holds the job's token. The agent gets a clone with neither.
    - git config --global safe.directory '*'
    - git config --global user.name 'blindado job'
    - git config --global user.email blindado@example.com
    - git clone -q "$CI_PROJECT_DIR" ~/project && cd ~/project
    - status=0
    - >-
      blindado run --negar --branch "$BRANCH" --timeout 30m --report "$CI_PROJECT_DIR/blindado.json"
      -- claude -p "$TASK" --dangerously-skip-permissions </dev/null || status=$?
    - blindado report "$CI_PROJECT_DIR/blindado.json" || true
    - bundle() { if git rev-parse -q --verify "refs/heads/$BRANCH"; then git bundle create "$CI_PROJECT_DIR/$1.bundle" "HEAD..$BRANCH"; fi; }
    - bundle blindado
    # Commits that wait for a yes would end with the runner. They get a file of their own, to be read with care.
    - if jq -e '.changes.held[0]' "$CI_PROJECT_DIR/blindado.json"; then blindado apply --held && bundle blindado.held; fi
    - exit "$status"
  artifacts:
    when: always
    expose_as: blindado report
    paths:
      - blindado.json
      - blindado.bundle
      - blindado.held.bundle
