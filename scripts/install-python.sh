#!/usr/bin/env bash
# Installs the Python package as pip would for a user. Usage: install-python.sh BUILD VENV REQUIREMENT
#
# The wheel is built with the compilers and settings of BUILD. Its commands for the library are
# then the same as that build's, and ccache answers them without compiling. For that its folder lies
# beside BUILD, where relative paths are the same.
set -euo pipefail
build=$1 venv=$2 requirement=$3

settings=("--config-settings=build-dir=$build-package")
for name in GUNWALE_{CUDA,VULKAN} CMAKE_CUDA_ARCHITECTURES CMAKE_{CXX,CUDA}_COMPILER{,_LAUNCHER}; do
  value=$(sed -n "s/^$name:[A-Z]*=//p" "$build/CMakeCache.txt")
  [[ -z $value || $value == *NOTFOUND ]] || settings+=("--config-settings=cmake.define.$name=$value")
done

echo "Installing $requirement into $venv"
"$venv/bin/pip" install --quiet --no-compile --no-build-isolation "${settings[@]}" "$requirement"
