# Shows a reviewer what a pull request grants, and fails if a lock is out of date or does not build.
name: Review toolsets
on: pull_request

permissions:
  contents: read

jobs:
  toolsets:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - uses: OWNER/toolcell@COMMIT
        id: toolcell
      - if: steps.toolcell.outputs.changed == 'true'
        run: echo "::notice::A toolset has changed. The job summary shows how."
