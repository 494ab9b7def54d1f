name: release

on:
  push:
    tags: ['v*']

permissions:
  contents: write

jobs:
  release:
    runs-on: ubuntu-24.04
    timeout-minutes: 180
    env:
      VERSION: ${{ github.ref_name }}
    steps:
    - uses: actions/checkout@v4
      with:
        persist-credentials: false
    - uses: actions/setup-go@v5
      with:
        # The newest patch, since it compiles the upstream programs.
        go-version: '1.26'
        check-latest: true
        cache: false
    - run: sudo env "PATH=$PATH" make release VERSION="$VERSION"
    - run: gh release create "$VERSION" --draft --verify-tag --generate-notes dist/release/*
      env:
        GH_TOKEN: ${{ github.token }}
