name: doberman
description: Run an untrusted change in a microVM, behind a gate that remembers what it read
branding:
  icon: shield
  color: gray-dark

inputs:
  run:
    description: The bash script to run in the guest
    required: true
  profile:
    description: A built-in profile, or the path of a profile in the trusted ref
    default: build
  directory:
    description: The checkout of the change under test
    default: .
  env:
    description: Variables for the guest, one NAME=VALUE a line
    default: ""
  fail-on-block:
    description: Fail if any request was blocked or held
    default: "true"
  cached-image:
    description: The built-in image to build ahead and cache, base or dev. By default dev only for the profile dev
    default: ""
  trusted-ref:
    description: The branch, full ref or commit of this repository that holds the profile
    default: ${{ github.event.repository.default_branch }}
  token:
    description: Reads the trusted ref. The guest never sees it
    default: ${{ github.token }}
  artifact:
    description: The name of the uploaded artifact; each use in a workflow needs its own
    default: doberman

outputs:
  output:
    description: The folder with the files that the guest returned, changes.patch and receipt.json
    value: ${{ steps.plan.outputs.results }}/output

runs:
  using: composite
  steps:
    - id: plan
      shell: bash
      env:
        ARTIFACT: ${{ inputs.artifact }}
        DIRECTORY: ${{ inputs.directory }}
        IMAGE: ${{ inputs.cached-image }}
        PROFILE: ${{ inputs.profile }}
      run: |
        "$GITHUB_ACTION_PATH/deploy/ci/github-setup" plan "$DIRECTORY" "$PROFILE" "$IMAGE" "$ARTIFACT" >>"$GITHUB_OUTPUT"
        "$GITHUB_ACTION_PATH/deploy/ci/github-setup" machine

    - name: Restore doberman and its store
      uses: actions/cache/restore@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
      with:
        key: ${{ steps.plan.outputs.key }}
        path: ${{ steps.plan.outputs.folder }}

    - id: fill
      shell: bash
      env:
        FOLDER: ${{ steps.plan.outputs.folder }}
        IMAGE: ${{ steps.plan.outputs.image }}
      run: |
        [[ -d $FOLDER ]] || echo "fresh=true" >>"$GITHUB_OUTPUT"
        "$GITHUB_ACTION_PATH/deploy/ci/github-setup" fill "$IMAGE"

    # Saved before the change runs, and only by events that no pull request can cause.
    - if: >-
        steps.fill.outputs.fresh == 'true'
        && contains(fromJSON('["push", "schedule", "workflow_dispatch"]'), github.event_name)
        && github.ref == format('refs/heads/{0}', github.event.repository.default_branch)
      uses: actions/cache/save@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
      with:
        key: ${{ steps.plan.outputs.key }}
        path: ${{ steps.plan.outputs.folder }}

    - name: Restore the latest set-up layer
      uses: actions/cache/restore@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
      with:
        key: ${{ steps.plan.outputs.layers }}
        restore-keys: ${{ steps.plan.outputs.layers }}
        path: ${{ steps.plan.outputs.archive }}

    - id: unpack
      shell: bash
      env:
        ARCHIVE: ${{ steps.plan.outputs.archive }}
      run: |
        "$GITHUB_ACTION_PATH/deploy/ci/github-layer" unpack "$ARCHIVE"

    - id: run
      shell: bash
      env:
        DOBERMAN_CI_LOGIN: x-access-token:${{ inputs.token }}
        DOBERMAN_CI_DIRECTORY: ${{ inputs.directory }}
        DOBERMAN_CI_ENV: ${{ inputs.env }}
        DOBERMAN_CI_FAIL_ON_BLOCK: ${{ inputs.fail-on-block }}
        DOBERMAN_CI_FOLDER: ${{ steps.plan.outputs.folder }}
        DOBERMAN_CI_PROFILE: ${{ inputs.profile }}
        DOBERMAN_CI_REF: ${{ inputs.trusted-ref }}
        DOBERMAN_CI_RESULTS: ${{ steps.plan.outputs.results }}
        DOBERMAN_CI_RUN: ${{ inputs.run }}
      run: |
        variables=()
        while read -r line; do [[ -z $line ]] || variables+=(--env "$line"); done <<<"$DOBERMAN_CI_ENV"
        export PATH=$DOBERMAN_CI_FOLDER/bin:$PATH XDG_DATA_HOME=$DOBERMAN_CI_FOLDER/data
        exec "$GITHUB_ACTION_PATH/deploy/ci/doberman-ci" "${variables[@]}" \
          --profile "$DOBERMAN_CI_PROFILE" --fail-on-block "$DOBERMAN_CI_FAIL_ON_BLOCK" \
          --trusted-repository "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" --trusted-ref "$DOBERMAN_CI_REF" \
          --results "$DOBERMAN_CI_RESULTS" "$DOBERMAN_CI_DIRECTORY" -- bash -eo pipefail -c "$DOBERMAN_CI_RUN"

    # It gives a key only for a new layer, and only in a run that no pull request can cause.
    - id: pack
      if: ${{ !cancelled() && steps.unpack.outcome == 'success' }}
      shell: bash
      env:
        ARCHIVE: ${{ steps.plan.outputs.archive }}
        DEFAULT_BRANCH: ${{ github.event.repository.default_branch }}
        RESULTS: ${{ steps.plan.outputs.results }}
      run: |
        "$GITHUB_ACTION_PATH/deploy/ci/github-layer" pack "$ARCHIVE" "$RESULTS" "$DEFAULT_BRANCH" >>"$GITHUB_OUTPUT"

    - if: ${{ !cancelled() && steps.pack.outputs.layer != '' }}
      uses: actions/cache/save@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
      with:
        key: ${{ steps.plan.outputs.layers }}${{ steps.pack.outputs.layer }}
        path: ${{ steps.plan.outputs.archive }}

    # Only files that the host named: the uploader prints names, and a guest's could be commands.
    - if: always() && steps.plan.outcome == 'success'
      uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
      with:
        name: ${{ inputs.artifact }}
        if-no-files-found: ignore
        path: |
          ${{ steps.plan.outputs.results }}/output/receipt.json
          ${{ steps.plan.outputs.results }}/log.jsonl
          ${{ steps.plan.outputs.results }}/report.html
