name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  check:
    uses: ./.github/workflows/ci.yaml

  binary:
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    # The glibc that is built against is the oldest that the binary is sure to run on.
    container: rust:1.95-bookworm
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: BUILD_TIME=$(date -u +%FT%TZ) cargo build --profile dist --locked
      - name: Check that the tag is the version
        run: test "$(target/dist/athena-agent --version)" = "athena-agent ${GITHUB_REF_NAME#v}"
      - run: target/dist/athena-agent demo
      - name: Pack
        run: |
          mkdir dist
          tar -czf "dist/athena-agent-${GITHUB_REF_NAME#v}-linux-$(uname -m).tar.gz" LICENSE -C target/dist athena-agent
          deploy/debian/build target/dist/athena-agent dist
      - uses: actions/upload-artifact@v4
        with:
          name: binary-${{ matrix.runner }}
          path: dist

  image:
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Build, try and save
        shell: bash
        run: |
          version=${GITHUB_REF_NAME#v}
          docker build --build-arg "BUILD_TIME=$(date -u +%FT%TZ)" --tag "athena-agent:$version" .
          docker run --rm --read-only --network none "athena-agent:$version" --version
          mkdir dist
          docker save "athena-agent:$version" | gzip >"dist/athena-agent-$version-image-$(uname -m).tar.gz"
      - uses: actions/upload-artifact@v4
        with:
          name: image-${{ matrix.runner }}
          path: dist

  publish:
    needs: [check, binary, image]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - run: sha256sum athena-agent* >SHA256SUMS
      - run: gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes athena-agent* SHA256SUMS
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
