#!/usr/bin/env bash
# The fault tests at length on a release build, or the one that is named. `make soak` sets RDI_FAULTS and RDI_SEED.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/tools.sh

need_rust
need redis-server redis-cli kvrocks openssl initdb postgres psql
need_mysql
if [[ -z ${RDI_TEST_BINARY:-} ]]; then
  cargo build --locked --release
  RDI_TEST_BINARY=$(realpath "${CARGO_TARGET_DIR:-target}/release/rdi")
  export RDI_TEST_BINARY
fi
CI=true cargo test --locked --test integration -- "soak::${1:-}"
