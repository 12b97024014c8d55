#!/usr/bin/env bash
# Builds the wheel into dist/ with conda-forge's tools, and needs no container. On Linux it is a
# manylinux_2_28 wheel with CUDA, for which nvcc 12.8 or later must be on PATH.
set -euo pipefail
cd "$(dirname "$0")/.."
build=$PWD/build/wheel
tools=$build/tools

if ! command -v micromamba >/dev/null; then
  echo "The wheel's tools come from conda-forge. Install micromamba, and run this again." >&2
  exit 1
fi
packages=(python=3.12 pip cmake ninja cli11 eigen fast_float fmt libhwy libvulkan-headers libzip
          nlohmann_json pugixml shaderc zlib)
if [[ $(uname) == Darwin ]]; then
  repair=delocate
  packages+=(libiconv)
  export MACOSX_DEPLOYMENT_TARGET=14.0 GUNWALE_CUDA=OFF
else
  repair=auditwheel
  packages+=(gxx_linux-64=13 sysroot_linux-64=2.28 patchelf)
  export CXX=$tools/bin/x86_64-conda-linux-gnu-g++ GUNWALE_CUDA=ON
  export CUDAHOSTCXX=$CXX CUDAFLAGS=--compress-mode=size
  # Turing, Ampere and Ada, Hopper, both Blackwells, and PTX for anything later.
  export CUDAARCHS=${CUDAARCHS:-"75-real;80-real;90a-real;100-real;120"}
  # The oldest systems that the wheel is for have an older C++ library.
  export LDFLAGS="-static-libstdc++ -Wl,-rpath-link,$tools/lib"
fi
[[ -d $tools ]] || micromamba create --quiet --yes --prefix "$tools" -c conda-forge "${packages[@]}"
export PATH=$tools/bin:$PATH CMAKE_PREFIX_PATH=$tools VULKAN_SDK=$tools GUNWALE_VULKAN=ON

python -m pip install --quiet --requirement scripts/requirements/tools.txt "$repair" abi3audit
rm -rf "$build/raw"
python -m pip wheel --verbose --no-deps --no-build-isolation --wheel-dir "$build/raw" \
  --config-settings="build-dir=$build/objects" --config-settings=wheel.py-api=cp312 .
abi3audit --strict "$build"/raw/*.whl
if [[ $repair == delocate ]]; then
  DYLD_LIBRARY_PATH=$tools/lib delocate-wheel --wheel-dir dist "$build"/raw/*.whl
else
  # Highway needs version 12 of libgcc, which those systems lack, so the wheel takes a copy along.
  # The copy and that version get names of their own, which auditwheel does not ask of the system.
  # `sed` replaces the files first, since they are hard links into micromamba's cache.
  highway=$(realpath "$tools/lib/libhwy.so")
  cp --remove-destination "$tools/lib/libgcc_s.so.1" "$tools/lib/libgcc_hwy.so.1"
  LC_ALL=C sed -i 's/GCC_12\.0\.0/OWN_12.0.0/g' "$highway" "$tools/lib/libgcc_hwy.so.1"
  patchelf --set-soname libgcc_hwy.so.1 "$tools/lib/libgcc_hwy.so.1"
  patchelf --replace-needed libgcc_s.so.1 libgcc_hwy.so.1 "$highway"
  auditwheel repair --plat manylinux_2_28_x86_64 --only-plat \
    --wheel-dir dist "$build"/raw/*.whl
fi
