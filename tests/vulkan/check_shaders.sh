#!/usr/bin/env bash
# Translates each SPIR-V file to Metal, and rejects any capability that MoltenVK may lack and any
# name that Metal reserves. spirv-cross alone would not: it translates both without complaint.
# Usage: check_shaders.sh FOLDER
set -euo pipefail

allowed='Shader|Int64|PhysicalStorageBufferAddresses|SignedZeroInfNanPreserve'
allowed+='|StorageBuffer8BitAccess|StorageBuffer16BitAccess'

# Metal's own keywords, and those that it has from C++ but GLSL does not reserve.
reserved='kernel|vertex|fragment|compute|device|constant|thread|threadgroup|threadgroup_imageblock'
reserved+='|ray_data|object_data|metal|access|array|sampler|texture|bfloat|uchar|ushort|ulong'
reserved+='|alignas|alignof|and|and_eq|auto|bitand|bitor|catch|char|char16_t|char32_t|compl'
reserved+='|const_cast|constexpr|decltype|delete|dynamic_cast|explicit|export|friend|mutable|new'
reserved+='|noexcept|not_eq|nullptr|operator|or|or_eq|private|protected|register|reinterpret_cast'
reserved+='|signed|static_assert|static_cast|thread_local|throw|try|typeid|typename|virtual'
reserved+='|wchar_t|xor|xor_eq'

check() {
  if spirv-dis "$1" | sed -En 's/.*Op(Member)?Name [^"]*"([^("]*).*/\2/p' | grep -Ex "$reserved"; then
    echo "$1 has a name that Metal reserves" >&2
    return 1
  fi
  local capabilities
  capabilities=$(spirv-dis "$1" | awk '$1 == "OpCapability" { print $2 }')
  if [[ -z $capabilities ]] || grep -Evx "$allowed" <<<"$capabilities"; then
    echo "$1 needs a capability that is not allowed" >&2
    return 1
  fi
  # The library takes out the same decoration before it gives a shader to MoltenVK.
  local source
  source=$(spirv-dis "$1" | grep -v NoContraction | spirv-as --target-env vulkan1.2 -o - - |
           spirv-cross --msl --msl-version 20300 -)
  if [[ $source != *'kernel void'* || $source == *optnone* ]]; then
    echo "$1 does not become a Metal kernel that may be optimised" >&2
    return 1
  fi
}

for module in "$1"/*.spv; do
  # Metal has no cooperative matrices, and is never given that shader.
  [[ $module == */cooperative_* ]] || check "$module"
done

scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT
require_rejected() {
  printf '#version 460\n%s\n' "$1" | glslc -fshader-stage=compute -o "$scratch/bad.spv" -
  if check "$scratch/bad.spv" &>/dev/null; then
    echo "the check lets this through: $1" >&2
    exit 1
  fi
}
require_rejected 'layout(binding = 0) buffer Values { double value; }; void main() { value += 1; }'
require_rejected 'void constant(int which) {} void main() { constant(0); }'
