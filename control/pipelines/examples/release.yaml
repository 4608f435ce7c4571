name: release
description: Tests a commit, asks a person, ships it, and has another agent announce it.
defaults:
  timeout: 10m
stages:
  - name: clone
    clone: true
    command: git rev-parse --short HEAD > /tmp/commit
    outputs:
      artifacts: {tree: .}
      state: {commit: /tmp/commit}

  - name: test
    depends_on: [clone]
    inputs:
      artifacts: {tree: .}
    command: ./test.sh
    retry: {max_attempts: 3, backoff: 1s}

  - name: checks
    type: gate
    depends_on: [test]
    config: {trust_above: 80, cost_below: 1}

  - name: sign-off
    type: await_approval
    depends_on: [checks]
    config: {message: Ship it?}

  - name: ship
    depends_on: [sign-off]
    inputs:
      artifacts: {tree: .}
      state: {commit: COMMIT}
    command: ./ship.sh "$COMMIT"
    retry: {max_attempts: 1}

  - name: announce
    type: a2a
    depends_on: [ship]
    config:
      url: http://notes.example.com
      message: Write the release notes.
    inputs:
      state: {commit: commit}
    outputs:
      state: {notes: text}
