#!/usr/bin/env bash
# Puts the files of the image, a static binary and CA roots, into a folder: image-files.sh PROFILE FOLDER
set -euo pipefail
profile=$1 folder=$2

# Given for the last crate alone, the flag leaves all else as it was built.
cargo rustc --locked --profile "$profile" --bin rdi -- -C target-feature=+crt-static -C strip=symbols
install -D -m 755 "${CARGO_TARGET_DIR:-target}/${profile/#dev/debug}/rdi" "$folder/usr/local/bin/rdi"
install -D -m 644 "${CA_ROOTS:-/etc/ssl/certs/ca-certificates.crt}" "$folder/etc/ssl/certs/ca-certificates.crt"
