#!/usr/bin/env bash
# Translates each SPIR-V file to Metal, and rejects any capability that MoltenVK may lack.
# spirv-cross alone would not: it translates float64 without complaint.
# Usage: check_shaders.sh FOLDER
set -euo pipefail

allowed='Shader|Int64|PhysicalStorageBufferAddresses|SignedZeroInfNanPreserve'
allowed+='|StorageBuffer8BitAccess|StorageBuffer16BitAccess'

check() {
  local capabilities
  capabilities=$(spirv-dis "$1" | awk '$1 == "OpCapability" { print $2 }')
  if [[ -z $capabilities ]] || grep -Evx "$allowed" <<<"$capabilities"; then
    echo "$1 needs a capability that is not allowed" >&2
    return 1
  fi
  spirv-cross --msl --msl-version 20300 "$1" | grep 'kernel void' >/dev/null
}

for module in "$1"/*.spv; do check "$module"; done

scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT
glslc -fshader-stage=compute -o "$scratch/double.spv" - <<'GLSL'
#version 460
layout(binding = 0) buffer Values { double value; };
void main() { value += 1; }
GLSL
if check "$scratch/double.spv" &>/dev/null; then
  echo "the check lets a shader with float64 through" >&2
  exit 1
fi
