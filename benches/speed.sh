#!/usr/bin/env bash
# Measures the processor, as docs/performance.md describes. Arguments name parts, as benches/speed/main.py lists them.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/tools.sh

need_rust
need redis-server redis-cli kvrocks initdb postgres psql pgbench pg_recvlogical pg_isready
need_apart mysqld-8.4 mysql-server=8.4 mysqld
need_apart mysql-8.4 mysql-client=8.4 mysql
has mysqlbinlog-8.4 || ln -s ../mysql-8.4/bin/mysqlbinlog "$TOOLS/bin/mysqlbinlog-8.4"
need_apart python3.11 python=3.11 python3.11
type -P time >/dev/null || add_packages time
python3.11 -m venv "$TOOLS/bench"
"$TOOLS/bench/bin/pip" install --quiet --requirement benches/speed/requirements.txt
# It pins other versions of the packages above.
python3.11 -m venv "$TOOLS/pgsync"
"$TOOLS/pgsync/bin/pip" install --quiet pgsync==7.3.0
export PGSYNC_PYTHON=$TOOLS/pgsync/bin/python
built=${CARGO_TARGET_DIR:-target}
scripts/image-files.sh release "$built/image"

RDI=$built/image/usr/local/bin/rdi "$TOOLS/bench/bin/python" -B benches/speed/main.py --chart "$built/performance.svg" --runs "${RUNS:-1}" ${1:+--only "$@"}
