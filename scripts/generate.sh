#!/usr/bin/env bash
# Rewrites the files that are made from the source. A test fails when one of them is stale.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/tools.sh

need_rust
need helm
RDI_REGENERATE=1 cargo test --test integration -- --test-threads 1 generated::
