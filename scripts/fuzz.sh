#!/usr/bin/env bash
# Fuzzes each decoder for SECONDS. An input that fails is left in fuzz/artifacts/.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/tools.sh

need_rust
has c++ || die "install a C++ compiler, which builds libFuzzer"
has cargo-fuzz || cargo install --quiet --locked --debug --root "$TOOLS" cargo-fuzz
# Were it committed under its name, `cargo install --git` would find two packages and refuse to choose.
cp -p fuzz/Cargo.toml.in fuzz/Cargo.toml
# So that the product's own versions are fuzzed.
[[ fuzz/Cargo.lock -nt Cargo.lock ]] || cp Cargo.lock fuzz/

for decoder in events binlog pgoutput values replies collector; do
  corpus=fuzz/corpus/$decoder
  mkdir -p "$corpus"
  [[ ! -f fuzz/seeds/$decoder ]] || split -l 1 "fuzz/seeds/$decoder" "$corpus/seed-"
  # The crate has no unsafe code, so it needs no sanitizer, and so no nightly compiler.
  DECODER=$decoder cargo fuzz run --dev --sanitizer none decoders "$corpus" -- \
    -max_total_time="${1:?usage: fuzz.sh SECONDS}" -timeout=10 -verbosity=0 -print_final_stats=1
done
