# Pushes the closure of every commit on main, and keeps its SBOM and a Job that runs it.
name: Publish the toolset
on:
  push:
    branches: [main]

permissions:
  contents: read

env:
  REGISTRY: registry.example.com
  IMAGE: registry.example.com/agents/coder

jobs:
  publish:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - env:
          LOGIN: ${{ secrets.REGISTRY_LOGIN }}
          PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: printenv PASSWORD | docker login "$REGISTRY" --username "$LOGIN" --password-stdin
      - uses: OWNER/toolcell@COMMIT
        id: toolcell
        with:
          manifests: coder
          push: ${{ env.IMAGE }}
      - env:
          DIGEST: ${{ steps.toolcell.outputs.digest }}
        run: |
          toolcell export -m coder --locked --format cyclonedx -o coder.cdx.json
          toolcell export -m coder --locked --format kubernetes --image "$IMAGE@$DIGEST" \
            --claim /workspace=checkout --accept-loss workspace.exec,workspace.protect \
            -o coder.job.yaml -- python3 -m unittest
      - uses: actions/upload-artifact@v4
        with:
          path: coder.*
