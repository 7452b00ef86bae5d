#!/usr/bin/env bash
# Installs into .cache/tools what the cross builds and the install tests need, on Debian x64. Needs micromamba and pip.
set -euo pipefail
tools="$(cd "$(dirname "$0")/../.." && pwd)/.cache/tools"

install() {
  local prefix="$tools/$1"
  shift
  [ -e "$prefix/complete" ] && return
  rm -rf "$prefix"
  micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$@"
  touch "$prefix/complete"
}

# The oldest Rust that the project supports. conda-forge has no standard library for musl.
install rust zig=0.15.2 rust=1.94.0 \
  rust-std-{aarch64-unknown-linux-gnu,aarch64-apple-darwin,x86_64-apple-darwin}=1.94.0
[ -x "$tools/zigbuild/bin/cargo-zigbuild" ] ||
  python3 -m pip install --quiet --no-deps --target "$tools/zigbuild" cargo-zigbuild==0.24.1

# 20.19 is the oldest Node that the package supports.
install node-20 nodejs=20.19
install node-22 nodejs=22
install node-24 nodejs=24

# An arm64 Node 20 for qemu, unpacked from Debian 13's packages. apt gets its own state, so the system is untouched.
arm="$tools/node-arm64"
if [ ! -e "$arm/complete" ]; then
  state=$(mktemp -d)
  trap 'rm -rf "$state"' EXIT
  mkdir -p "$state"/{lists,archives}/partial "$arm"
  # shellcheck disable=SC2016
  mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' | sed -n '/\/debian\/$/{p;q}')
  echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror trixie main" >"$state/sources.list"
  apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o APT::Sandbox::User="$(id -un)"
    -o Dir::State="$state" -o Dir::State::Status=/dev/null -o Dir::Cache="$state"
    -o Dir::Etc::SourceList="$state/sources.list" -o Dir::Etc::SourceParts=/dev/null)
  "${apt[@]}" update
  "${apt[@]}" install --yes --download-only --no-install-recommends nodejs
  for package in "$state"/archives/*.deb; do dpkg-deb --extract "$package" "$arm"; done
  ln -sfn usr/lib "$arm/lib"
  touch "$arm/complete"
fi
