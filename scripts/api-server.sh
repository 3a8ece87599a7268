#!/usr/bin/env bash
# Runs etcd and kube-apiserver on loopback, as any user, until stdin is closed: api-server.sh FOLDER
# Prints one line when FOLDER/kubeconfig is ready for use. There are no controllers, so no pods are made.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/tools.sh
folder=$1
pids=()
trap 'kill -KILL "${pids[@]}" 2>/dev/null; wait 2>/dev/null; rm -rf "$folder"' EXIT

etcd_url=http://127.0.0.1:$(free_port) peer_url=http://127.0.0.1:$(free_port) port=$(free_port)
token=$(openssl rand -hex 16)
echo "$token,admin,admin,system:masters" >"$folder/tokens"
openssl ecparam -name prime256v1 -genkey -noout -out "$folder/accounts.key"
cat >"$folder/kubeconfig" <<END
apiVersion: v1
kind: Config
current-context: test
contexts: [{name: test, context: {cluster: test, user: admin}}]
clusters: [{name: test, cluster: {server: "https://127.0.0.1:$port", certificate-authority: "$folder/apiserver.crt"}}]
users: [{name: admin, user: {token: "$token"}}]
END

etcd --data-dir "$folder/etcd" --unsafe-no-fsync --listen-client-urls "$etcd_url" --advertise-client-urls "$etcd_url" \
  --listen-peer-urls "$peer_url" >"$folder/etcd.log" 2>&1 &
pids+=($!)
kube-apiserver --etcd-servers "$etcd_url" --bind-address 127.0.0.1 --secure-port "$port" --cert-dir "$folder" \
  --advertise-address 127.0.0.1 --endpoint-reconciler-type none --service-cluster-ip-range 10.96.0.0/16 \
  --token-auth-file "$folder/tokens" --authorization-mode RBAC --disable-admission-plugins ServiceAccount \
  --service-account-issuer https://kubernetes.default.svc --service-account-key-file "$folder/accounts.key" \
  --service-account-signing-key-file "$folder/accounts.key" >"$folder/api-server.log" 2>&1 &
pids+=($!)

wait_for "the API server" kubectl --kubeconfig "$folder/kubeconfig" --cache-dir "$folder/cache" get --raw /readyz
echo ready
cat >/dev/null
