#!/usr/bin/env bash
# How long a release build takes to rule on 100 pipelines with 1,000 jobs, and in how much memory.
# There is an API server and no node, so the statuses settle at Pending, and no pod is polled.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/tools.sh
readonly PIPELINES=100 JOBS_EACH=10

need_rust
need etcd kube-apiserver kubectl openssl
image=${CARGO_TARGET_DIR:-target}/image
scripts/image-files.sh release "$image"
work=$(mktemp -d)
export KUBECONFIG=$work/kubeconfig KUBECACHEDIR=$work/cache
coproc API { scripts/api-server.sh "$work"; }
read -r _ <&"${API[0]}"
kubectl create -f crds >/dev/null
wait_for "the CRDs" kubectl get rdipipelines,rdijobs

for ((pipeline = 0; pipeline < PIPELINES; pipeline++)); do
  sed "s/^  name: shop$/  name: shop$pipeline/" config/examples/pipeline.yaml
  for ((job = 0; job < JOBS_EACH; job++)); do
    echo ---
    sed "s/^  name: customers$/  name: job$pipeline-$job/; s/pipeline: shop/&$pipeline/; s/table: customers/&$job/" config/examples/customers.yaml
  done
  echo ---
done | kubectl create -f - >/dev/null

started=$EPOCHREALTIME
"$image/usr/local/bin/rdi" operator --image unused --log-level warn &
operator=$!
trap 'kill "$operator"' EXIT
# A pipeline's status is written after those of its jobs.
count_accepted() { kubectl get "$1" -o 'jsonpath={.items[*].status.acceptedGeneration}' | wc -w; }
is_settled() { (($(count_accepted rdipipelines) == PIPELINES)); }
wait_for "the verdicts" is_settled
seconds=$(awk "BEGIN {printf \"%.1f\", $EPOCHREALTIME - $started}")

echo "$PIPELINES pipelines and $(count_accepted rdijobs) jobs accepted in $seconds s"
awk '/VmHWM/ {printf "peak memory of the operator: %d MB\n", $2 / 1024}' "/proc/$operator/status"
