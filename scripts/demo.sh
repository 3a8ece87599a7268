#!/usr/bin/env bash
# Runs the manifests in config/examples on throw-away servers, changes some rows, and shows the keys.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/tools.sh

say() { printf '\n== %s\n' "$*"; }
show() { printf '\n$ %s\n' "$*" && "$@"; }
state() { redis-cli -h "$REDIS_HOST" -p "$STATE_PORT" "$@"; }
cache() { redis-cli -h "$REDIS_HOST" -p "$CACHE_PORT" "$@"; }
answers() { [[ $("$1" PING) == PONG ]]; }

start_servers() { # ADDRESS
  REDIS_HOST=$1 STATE_PORT=$(free_port) CACHE_PORT=$(free_port) REDIS_PASSWORD=demo-$RANDOM$RANDOM
  export REDIS_HOST STATE_PORT CACHE_PORT REDIS_PASSWORD REDISCLI_AUTH=$REDIS_PASSWORD
  redis-server --bind "$1" --port "$STATE_PORT" --requirepass "$REDIS_PASSWORD" --dir "$work" --save "" >"$work/state.log" &
  pids+=($!)
  # Kvrocks stands in for a Redis with JSON commands, which conda-forge does not have.
  kvrocks --bind "$1" --port "$CACHE_PORT" --requirepass "$REDIS_PASSWORD" --dir "$work/cache" >"$work/cache.log" 2>&1 &
  pids+=($!)
  wait_for Redis answers state
  wait_for Kvrocks answers cache
}

# Appends what Debezium Server would for one changed row.
change() { # TABLE OP ID BEFORE AFTER
  local source='{"connector":"postgresql","name":"shop","db":"shop","schema":"public","table":"'$1'"}'
  printf '  %-9s %s  %s\n' "$1" "$2" "${5/#null/$4}"
  state XADD "data:{rdi}:shop.public.$1" '*' key "{\"id\":$3}" \
    value "{\"op\":\"$2\",\"before\":$4,\"after\":$5,\"source\":$source}" >/dev/null
}

is_drained() { [[ $(state XLEN 'data:{rdi}:shop.public.customers')$(state XLEN 'data:{rdi}:shop.public.orders') == 00 ]]; }

ask() {
  local reply
  reply=$(cache "$@" | paste -s -d ' ' -)
  printf '  %-32s %s\n' "$*" "${reply:-(nil)}"
}

show_keys() {
  wait_for "the changes to arrive" is_drained
  echo "Redis now has:"
  ask JSON.GET customer:1
  ask JSON.GET customer:2
  ask HGETALL order:100
  ask ZREVRANGE orders:by-total 0 -1
}

change_rows() {
  local first='{"id":100,"customer_id":1,"status":"new","total_cents":4250}'
  local second='{"id":101,"customer_id":2,"status":"new","total_cents":990}'
  say "Rows are inserted"
  change customers c 1 null '{"id":1,"first_name":"Ada","last_name":"Lovelace","email":"ADA@example.com","password_hash":"x"}'
  change customers c 2 null '{"id":2,"first_name":"Alan","last_name":"Turing","email":"alan@example.com","password_hash":"y"}'
  change orders c 100 null "$first"
  change orders c 101 null "$second"
  show_keys
  say "One order is shipped, and the other is deleted with its customer"
  change orders u 100 "$first" "${first/new/shipped}"
  change orders d 101 "$second" null
  change customers d 2 '{"id":2}' null
  show_keys
}

has_counted() { [[ $(kubectl get rdijob orders -o 'jsonpath={.status.written}') == 4 ]]; }

in_cluster() {
  start_servers "$CLUSTER_NODE_IP"
  say "The operator is installed, and given a pipeline with two jobs"
  helm install rdi charts/rdi-operator --namespace rdi-system --create-namespace --wait \
    --set image.repository=localhost/rdi-operator,image.tag=dev,image.pullPolicy=Never >/dev/null
  kubectl create secret generic shop-redis --from-literal "REDIS_HOST=$REDIS_HOST" --from-literal "STATE_PORT=$STATE_PORT" \
    --from-literal "CACHE_PORT=$CACHE_PORT" --from-literal "REDIS_PASSWORD=$REDIS_PASSWORD"
  show kubectl apply -f config/examples
  show kubectl wait --for condition=Ready --timeout 120s rdipipelines,rdijobs --all
  change_rows
  wait_for "the status to catch up" has_counted
  show kubectl get rdijobs
}

without_cluster() {
  cargo build --locked --quiet
  PATH=${CARGO_TARGET_DIR:-target}/debug:$PATH
  start_servers 127.0.0.1
  show rdi validate config/examples
  printf '\n$ rdi run config/examples &\n'
  rdi run config/examples --log-level warn &
  pids+=($!)
  change_rows
}

clean_up() {
  ((${#pids[@]} == 0)) || kill -KILL "${pids[@]}" 2>/dev/null || true
  wait 2>/dev/null
  [[ ! -d $work/cluster ]] || scripts/cluster.sh down
  rm -rf "$work"
}

pids=()
if [[ ${1:-} == --in-cluster ]]; then
  # All that is started here ends with the cluster.
  work=$2
  in_cluster
  exit
fi

need_rust
need redis-server redis-cli kvrocks
work=$(mktemp -d /tmp/rdi-demo.XXXXXX)
trap clean_up EXIT
trap 'exit 130' INT TERM
if [[ -n $(why_no_node) ]]; then
  say "No cluster can run here ($(why_no_node)), so the same manifests run with \`rdi run\`"
  without_cluster
else
  say "A throw-away cluster is started"
  need_node
  start_node "$work"
  scripts/cluster.sh exec scripts/demo.sh --in-cluster "$work"
fi
say "Done; the servers are stopped and removed"
