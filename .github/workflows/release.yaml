# Publishes the version that a tag such as v0.1.0 names. docs/contributing.md lists the variables that it needs.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  test:
    uses: ./.github/workflows/test.yaml

  publish:
    needs: test
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    permissions:
      contents: write
    env:
      REGISTRY: ${{ vars.REGISTRY }}
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false

      - name: Build the chart, the manifests, the wheel and the krew archive
        run: |
          : "${REGISTRY:?set this repository variable to a host and path, such as example.com/team}"
          image="$REGISTRY/trainwarden:${GITHUB_REF_NAME#v}"
          echo "IMAGE=$image" >>"$GITHUB_ENV"
          make .venv/.installed
          url="$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/releases/download/$GITHUB_REF_NAME"
          .venv/bin/python -m dev release "$image" "$url" dist

      - name: Log in
        env:
          REGISTRY_USER: ${{ vars.REGISTRY_USER }}
          REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: docker login "${REGISTRY%%/*}" --username "$REGISTRY_USER" --password-stdin <<<"$REGISTRY_PASSWORD"

      - uses: docker/setup-qemu-action@v4
      - uses: docker/setup-buildx-action@v4
      - name: Push the images
        run: |
          docker buildx build --platform linux/amd64,linux/arm64 --tag "$IMAGE" --push .
          docker buildx build --platform linux/amd64,linux/arm64 --target tracer --tag "${IMAGE%:*}-tracer:${IMAGE##*:}" --push .

      # Helm falls back on Docker's login.
      - name: Push the chart
        run: helm push dist/trainwarden-*.tgz "oci://$REGISTRY/charts"

      - name: Create the release
        env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$GITHUB_REF_NAME" dist/* --verify-tag --generate-notes
