#!/usr/bin/env bash
# Cross-compiles the CPU back end for aarch64, and runs quick tests under qemu-user.
set -euo pipefail
cd "$(dirname "$0")/.."
build=$PWD/build/arm
root=$build/root

# The arm64 libraries are unpacked here, so that the system gains no second architecture.
if [[ ! -d $root ]]; then
  mkdir -p "$build/apt/lists/partial"
  apt_get=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures::=arm64
    -o Dir::State::Lists="$build/apt/lists" -o Dir::Cache="$build/apt" -o Dir::State::Status=/dev/null)
  "${apt_get[@]}" update
  (cd "$build/apt" && "${apt_get[@]}" download libgtest-dev libhwy-dev libhwy1 zlib1g-dev)
  for package in "$build"/apt/*.deb; do dpkg-deb -x "$package" "$build/unpacked"; done
  mv "$build/unpacked" "$root"
fi

# Libraries that are only headers come from the host.
host=/usr/lib/$(c++ -dumpmachine)/cmake
cmake --preset cpu -B "$build" -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
  -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ -DCMAKE_CXX_FLAGS_RELEASE='-O1 -DNDEBUG' \
  -DCMAKE_PREFIX_PATH="$root/usr" -DZLIB_LIBRARY="$root/usr/lib/aarch64-linux-gnu/libz.a" \
  -Dfmt_DIR="$host/fmt" -DGUNWALE_VULKAN=OFF -DGUNWALE_BUILD_CLI=OFF
cmake --build "$build" --target gunwale_tests
qemu-aarch64 -L /usr/aarch64-linux-gnu "$build/bin/gunwale_tests" \
  --gtest_filter='Accuracy.Long*cpu*:Cdist.*cpu:LossCalls.*cpu:Squareform.*cpu:Knn.Every*Dtype/cpu'
