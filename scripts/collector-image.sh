#!/usr/bin/env bash
# Prints an image archive for the tests' node, which can pull nothing: collector-image.sh NAME
# It has Debezium Server's distribution as the upstream image does: in /debezium, for a user that has only a name.
set -euo pipefail
source scripts/tools.sh
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

java=$(realpath "$(command -v java-21)")
java_home=${java%/bin/java}
server=$(dirname "$(realpath "$(command -v debezium-server)")")
mkdir -p "$work"/root/{bin,etc}
cp /bin/bash /bin/ls /bin/cat "$work/root/bin"
echo 'jboss:x:185:185::/debezium:/bin/bash' >"$work/root/etc/passwd"
echo 'hosts: files dns' >"$work/root/etc/nsswitch.conf"
{ ldd "$work"/root/bin/* "$java" "$java_home"/lib/{server/libjvm,libjava,libjli,libnet,libnio,libzip}.so || true; } |
  grep -o '/[^ :]* (' | tr -d ' (' | xargs realpath --no-symlinks | sort -u | xargs cp --dereference --parents -t "$work/root"

as_layer=(tar --owner=0 --group=0 --mode=a+rX --hard-dereference)
"${as_layer[@]}" -cf "$work/layer.tar" -C "$work/root" .
"${as_layer[@]}" -rf "$work/layer.tar" -C / --dereference --exclude=fonts "${java_home#/}"/{bin/java,conf,lib}
"${as_layer[@]}" -rf "$work/layer.tar" -C "$server" --transform 's,^\.,debezium,' .
cat >"$work/config.json" <<END
{"os": "linux", "architecture": "$(uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/')",
 "config": {"User": "jboss", "WorkingDir": "/debezium", "Cmd": ["/debezium/run.sh"],
            "Env": ["PATH=/usr/local/bin:/bin", "JAVA_HOME=$java_home"]},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$(openssl dgst -sha256 -r "$work/layer.tar" | cut -c1-64)"]}}
END
echo "[{\"Config\": \"config.json\", \"RepoTags\": [\"$1\"], \"Layers\": [\"layer.tar\"]}]" >"$work/manifest.json"
tar -C "$work" -c manifest.json config.json layer.tar
