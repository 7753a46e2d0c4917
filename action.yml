name: vmprof
description: Fails when a change makes a benchmark slower, and says which function did it
branding:
  icon: activity
  color: orange

inputs:
  run:
    description: >-
      A script that builds and runs the benchmarks, once for each commit and seed. Cargo's are
      recorded as they are. Put `vmprof-record` before any other.
    required: true
  working-directory:
    description: Where the script runs, and where the file of limits is looked for
    default: .
  base:
    description: The commit to compare with
    default: ${{ github.event.pull_request.base.sha || github.event.before }}
  max-regression:
    description: How many percent each benchmark may grow. It is 1 if there is no file of limits
    default: ""
  limits:
    description: A TOML file of limits
    default: ""
  seeds:
    description: Each is a recording of each commit
    default: "1"
  record-options:
    description: For `vmprof record --deterministic`
    default: --guest-user -e estimated-cycles -F 4999
  comment:
    description: Whether to comment on the pull request too. That needs the permission to write to it
    default: "false"
  token:
    description: For the comment
    default: ${{ github.token }}

outputs:
  verdict:
    description: One of pass, fail and error
    value: ${{ steps.check.outputs.verdict }}
  folder:
    description: It has comment.md, check.json, and the recordings in base/ and head/
    value: ${{ steps.check.outputs.folder }}

runs:
  using: composite
  steps:
    - name: Name this build of vmprof
      id: key
      shell: bash
      run: '"$GITHUB_ACTION_PATH/scripts/action" key'
    - name: Restore vmprof, its kernel and QEMU
      id: restore
      uses: actions/cache/restore@v4
      with:
        path: ${{ runner.temp }}/vmprof-tools
        key: ${{ steps.key.outputs.key }}
    - name: Install what is missing
      shell: bash
      run: '"$GITHUB_ACTION_PATH/scripts/action" install'
    # At once, since a job that fails would not save it.
    - name: Cache them
      if: steps.restore.outputs.cache-hit != 'true'
      uses: actions/cache/save@v4
      with:
        path: ${{ runner.temp }}/vmprof-tools
        key: ${{ steps.key.outputs.key }}
    - name: Record the base and the head
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        BASE: ${{ inputs.base }}
        RECORD_OPTIONS: ${{ inputs.record-options }}
        RUN: ${{ inputs.run }}
        SEEDS: ${{ inputs.seeds }}
      run: '"$GITHUB_ACTION_PATH/scripts/action" record'
    - name: Judge each benchmark
      id: check
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        LIMITS: ${{ inputs.limits }}
        MAX_REGRESSION: ${{ inputs.max-regression }}
      run: '"$GITHUB_ACTION_PATH/scripts/action" check'
    - name: Comment
      shell: bash
      env:
        COMMENT: ${{ inputs.comment }}
        GH_TOKEN: ${{ inputs.token }}
        PULL_REQUEST: ${{ github.event.pull_request.number }}
      run: '"$GITHUB_ACTION_PATH/scripts/action" comment'
    - name: Fail unless all passed
      shell: bash
      env:
        VERDICT: ${{ steps.check.outputs.verdict }}
      run: test "$VERDICT" = pass
