#!/usr/bin/env bash
# Cross-compiles the CPU back end for aarch64, and runs its quick tests under qemu-user.
set -euo pipefail
cd "$(dirname "$0")/.."
build=$PWD/build/arm
root=$build/root

# Debian's arm64 libraries are unpacked beside the build, so the system's packages stay as they are.
if [[ ! $root/complete -nt scripts/test-arm.sh ]]; then
  mkdir -p "$build/lists/partial" "$build/packages" "$root"
  apt_get=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64
    -o "Dir::State::Lists=$build/lists" -o "Dir::Cache=$build/packages" -o Debug::NoLocking=1)
  "${apt_get[@]}" update
  (cd "$build/packages" && "${apt_get[@]}" download libfmt-dev 'libfmt[0-9]*' libgtest-dev \
    libhwy-dev 'libhwy1*' zlib1g zlib1g-dev libzip-dev 'libzip[0-9]*' zipcmp zipmerge ziptool \
    libbz2-1.0 'libssl[0-9]*')
  for package in "$build"/packages/*.deb; do dpkg-deb --extract "$package" "$root"; done
  touch "$root/complete"
fi

libraries=$root/usr/lib/aarch64-linux-gnu
cmake --preset cpu -B "$build/cpu" -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
  -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ -DCMAKE_PREFIX_PATH="$root/usr" \
  -DZLIB_LIBRARY="$libraries/libz.a" -DGUNWALE_VULKAN=OFF -DGUNWALE_BUILD_CLI=OFF \
  -DGUNWALE_BUILD_EXAMPLES=OFF
cmake --build "$build/cpu" --target gunwale_tests

# The references' long double is emulated twice over, so the tests with millions of pairs would take
# an hour. qemu-user itself fails when the child of a threaded process starts a thread.
left_out='*cuda*:*vulkan*:Fork.*:MatrixProduct.*:*Thousands*:*TensorCoreSize*:*DirtyMemory*:*ManyColumns*'
cores=$(getconf _NPROCESSORS_ONLN)
seq 0 $((cores - 1)) | xargs -P "$cores" -I{} env GTEST_TOTAL_SHARDS="$cores" GTEST_SHARD_INDEX={} \
  qemu-aarch64 -cpu neoverse-n1 -L /usr/aarch64-linux-gnu "$build/cpu/bin/gunwale_tests" \
  --gtest_brief=1 --gtest_filter="-$left_out"
