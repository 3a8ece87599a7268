# shellcheck shell=bash
# Finds or installs programs. Sourced from the repository's root.

TOOLS=$PWD/.tools
PATH=$PATH$(printf ':%s' "$TOOLS"/with-*/bin):$TOOLS/bin:/usr/sbin:/sbin

die() { echo "error: $*" >&2; exit 1; }
has() { command -v "$1" >/dev/null; }

conda_package() {
  case $1 in
    redis-cli) echo redis-server ;;
    kube-apiserver | kube-controller-manager | kube-scheduler) echo kubernetes-server ;;
    kubelet | kube-proxy) echo kubernetes-node ;;
    kubectl) echo kubernetes-client ;;
    initdb | postgres | psql | pgbench | pg_*) echo postgresql ;;
    mvn) echo maven ;;
    helm) echo kubernetes-helm ;;
    *) echo "$1" ;;
  esac
}

conda_install() { # PREFIX PACKAGE...
  local installer output prefix=$1
  shift
  for installer in micromamba mamba conda ""; do
    has "$installer" && break
  done
  [[ -n $installer ]] ||
    die "install micromamba, mamba or conda; or put the programs of these conda-forge packages on PATH: $*"
  echo "Installing $* into .tools/" >&2
  rm -rf "$prefix"
  output=$("$installer" create --yes --prefix "$prefix" --override-channels --channel conda-forge "$@" 2>&1) ||
    die "$installer failed: $output"
}

apt_install() { # PACKAGE...
  echo "Installing $* with apt-get" >&2
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes --no-install-recommends --no-remove "$@" >/dev/null
}

# Installs those of the programs that are not on PATH from conda-forge.
need() {
  local program packages=()
  for program; do
    has "$program" || packages+=("$(conda_package "$program")")
  done
  ((${#packages[@]})) || return 0
  read -ra packages <<<"$(printf '%s\n' "${packages[@]}" | sort -u | xargs)"
  add_packages "${packages[@]}"
}

# In a folder of their own, since what was installed earlier may hold a library at a version that they cannot use.
add_packages() { # PACKAGE...
  conda_install "$TOOLS/with-$1" "$@"
  PATH=$PATH:$TOOLS/with-$1/bin
}

# For a program whose package cannot be installed beside the others. It goes on PATH as NAME.
need_apart() { # NAME PACKAGE PROGRAM
  has "$1" && return
  conda_install "$TOOLS/$1" "$2"
  mkdir -p "$TOOLS/bin"
  ln -sf "../$1/bin/$3" "$TOOLS/bin/$1"
}

# The release that stored format 1, for the upgrade tests. It shares the build folder, so that its crates are built once.
need_release() {
  local commit=464bd587b1901178e784627b4b24ea1af66cb112 source=$TOOLS/format-1 target=${CARGO_TARGET_DIR:-$PWD/target}
  has rdi-format-1 && return
  echo "Building the release $commit into .tools/" >&2
  git cat-file -e "$commit" 2>/dev/null || git fetch --quiet origin "$commit" || die "this clone lacks the commit $commit"
  mkdir -p "$source" "$TOOLS/bin"
  git archive "$commit" | tar -x -C "$source"
  sed -i.orig 's/^name = "rdi"$/name = "rdi-format-1"/' "$source/Cargo.toml"
  cargo build --quiet --locked --manifest-path "$source/Cargo.toml" --target-dir "$target"
  cp "$target/debug/rdi-format-1" "$TOOLS/bin/"
}

need_rust() {
  has cargo || die "install Rust, as with rustup"
  has cc || die "install a C compiler, which builds the bundled SQLite"
}

# The tests call MySQL's server by its version, since MariaDB answers to `mysqld` too. conda-forge has no MariaDB.
need_mysql() {
  need_apart mysqld-8.4 mysql-server=8.4 mysqld
  has mariadbd && return
  if [[ $EUID -eq 0 ]] && has apt-get; then
    apt_install mariadb-server-core mariadb-client-core
  else
    echo "MariaDB is left out: install your system's package of its server, so that mariadbd is on PATH." >&2
  fi
}

# For a Debian package that would start a service if it were installed.
apt_unpack() { # PACKAGE FOLDER
  mkdir -p "$TOOLS/download"
  (cd "$TOOLS/download" && apt-get -qq -o APT::Sandbox::User=root download "$1" && dpkg-deb -x ./*.deb "../$2")
  rm -r "$TOOLS/download"
}

need_mariadb_plugins() {
  has mariadbd && has apt-get && [[ ! -d $TOOLS/mariadb ]] || return 0
  apt_unpack mariadb-server mariadb
}

# conda-forge's Prometheus lacks it. Debian has it in `prometheus` up to version 12, and in a package of its own after.
need_promtool() {
  local package=prometheus
  has promtool && return
  has apt-get || die "install promtool, which comes with Prometheus"
  [[ $EUID -ne 0 ]] || apt-get update -qq
  [[ -z $(apt-cache search --names-only '^promtool$') ]] || package=promtool
  apt_unpack "$package" promtool
  mkdir -p "$TOOLS/bin"
  ln -sf ../promtool/usr/bin/promtool "$TOOLS/bin/promtool"
}

# The release that the chart names. It goes on PATH as debezium-server, which is a link to its run.sh.
need_debezium() {
  local version
  need_apart java-21 openjdk=21 java
  need_apart mongod mongodb mongod
  need_apart python-pymongo pymongo python
  need_apart postgres-13 postgresql=13 postgres
  version=$(sed -n 's/^  image: .*debezium\/server://p' charts/rdi-operator/values.yaml)
  [[ ! -f $TOOLS/debezium-server/debezium-server-dist-$version-runner.jar ]] || return 0
  need mvn
  echo "Installing Debezium Server $version into .tools/" >&2
  rm -rf "$TOOLS/debezium-server"
  # Later versions of the plugin insist on the archive's parent POM, which is not published.
  mvn --batch-mode --quiet -Dmaven.repo.local="$TOOLS/download" org.apache.maven.plugins:maven-dependency-plugin:2.8:copy \
    -Dartifact="io.debezium:debezium-server-dist:$version:tar.gz" -DoutputDirectory="$TOOLS/download" >&2
  tar -xzf "$TOOLS"/download/*.tar.gz -C "$TOOLS"
  rm -r "$TOOLS/download"
  ln -sf ../debezium-server/run.sh "$TOOLS/bin/debezium-server"
}

# Prints nothing where a node can run.
why_no_node() {
  if [[ $(uname) != Linux || $EUID -ne 0 ]]; then
    echo "a node needs root on Linux"
  elif [[ ! -d /sys/fs/cgroup/memory ]]; then
    echo "a node needs cgroup v1"
  elif ! unshare --net --mount --pid --fork true 2>/dev/null; then
    echo "a node needs the right to create namespaces"
  fi
}

need_node() {
  local packages=()
  need etcd kube-apiserver kube-controller-manager kube-scheduler kubelet kube-proxy kubectl coredns helm openssl
  need_apart argocd argocd-cli argocd
  has containerd || packages+=(containerd)
  has runc || packages+=(runc)
  has iptables || packages+=(iptables)
  has ip || packages+=(iproute2)
  has buildah || packages+=(buildah)
  [[ -x ${CLUSTER_CNI:-/usr/lib/cni}/bridge ]] || packages+=(containernetworking-plugins)
  ((${#packages[@]})) || return 0
  has apt-get || die "install your system's equivalents of these Debian packages: ${packages[*]}"
  apt_install "${packages[@]}"
}

# Starts a throw-away cluster under FOLDER, with the image localhost/rdi-operator:dev. The caller runs `cluster.sh down`.
start_node() { # FOLDER
  local buildah=(buildah --root "$1/storage" --runroot "$1/run" --storage-driver vfs)
  export CLUSTER_STATE=$1/cluster
  # The Dockerfile's own last stage, on a debug build, so that no base image is pulled.
  scripts/image-files.sh dev "$1/files"
  "${buildah[@]}" build --quiet --isolation chroot --build-context "files=$1/files" --tag localhost/rdi-operator:dev . >/dev/null
  "${buildah[@]}" push --quiet localhost/rdi-operator:dev "docker-archive:$1/image.tar:localhost/rdi-operator:dev"
  scripts/cluster.sh up
  scripts/cluster.sh load-image "$1/image.tar" >/dev/null
}

# Leaves through the EXIT trap. make passes TERM on, and that second one must not cut the trap short.
clean_up_on_signals() {
  trap 'trap "" TERM; exit 130' INT TERM
}

free_port() {
  local port
  while port=$((20000 + RANDOM % 10000)); (: <"/dev/tcp/127.0.0.1/$port") 2>/dev/null; do :; done
  echo "$port"
}

wait_for() { # DESCRIPTION COMMAND...
  local what=$1 deadline=$((SECONDS + 120))
  shift
  until "$@" >/dev/null 2>&1; do
    ((SECONDS < deadline)) || die "timed out waiting for $what"
    sleep 0.2
  done
}
