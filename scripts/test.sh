#!/usr/bin/env bash
# Runs the linters and all tests, and installs what they need. Arguments go to the tests, as a filter for their names.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/tools.sh

need_rust
need actionlint shellcheck ruff mypy redis-server redis-cli kvrocks etcd kube-apiserver kubectl helm openssl lua prometheus initdb postgres psql
need_apart redis-server-6.2 redis-server=6.2 redis-server
need_apart valkey-server valkey-server valkey-server
need_apart postgres-18 postgresql=18 postgres
need_apart mysqld-9.6 mysql-server=9.6 mysqld
need_mysql
need_mariadb_plugins
need_promtool
need_release
need_debezium

cargo fmt --check
cargo clippy --locked --all-targets -- -D warnings
shellcheck --external-sources scripts/*.sh benches/*.sh .ci/run
actionlint .github/workflows/*.yaml
ruff format --check benches
ruff check benches
mypy --strict --ignore-missing-imports --cache-dir target/mypy benches/speed

inside=()
if [[ -n ${RDI_TEST_CONTEXT:-} ]]; then
  : "${RDI_TEST_IMAGE:?name the image that the cluster has}" "${RDI_TEST_HOST_IP:?give the address at which pods reach this machine}"
elif [[ -n $(why_no_node) ]]; then
  echo "The tests that need pods are skipped: $(why_no_node). CONTRIBUTING.md shows how to give them a cluster." >&2
else
  need_node
  work=$(mktemp -d /tmp/rdi-test.XXXXXX)
  trap 'CLUSTER_STATE=$work/cluster scripts/cluster.sh down && rm -rf "$work"' EXIT
  clean_up_on_signals
  start_node "$work"
  scripts/collector-image.sh localhost/debezium-server:dev | scripts/cluster.sh load-image - >/dev/null
  inside=(scripts/cluster.sh exec)
  RDI_TEST_HOST_IP=$("${inside[@]}" printenv CLUSTER_NODE_IP)
  export RDI_TEST_CONTEXT=test RDI_TEST_IMAGE=localhost/rdi-operator:dev RDI_TEST_HOST_IP
  export RDI_TEST_COLLECTOR_IMAGE=localhost/debezium-server:dev
fi
# The cluster's network leads nowhere, so everything is built first.
cargo test --locked --no-run
${inside[@]+"${inside[@]}"} cargo test --locked --offline -- "$@"
