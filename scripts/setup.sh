#!/usr/bin/env bash
# Installs the system packages that a job lacks. Usage: setup.sh build|vulkan|python|lint|browser|fuzz|arm
set -euo pipefail
[[ -z ${GUNWALE_SKIP_SETUP:-} ]] || exit 0

missing=()
has() { command -v "$1" >/dev/null; }
need_program() { has "$1" || missing+=("${2:-$1}"); }

# Away from Debian, CMake names any library that it cannot find.
need_debian_packages() {
  has apt-get || return 0
  local package
  for package; do
    [[ $(dpkg-query -W -f '${db:Status-Status}\n' "$package" 2>/dev/null) =~ (^|$'\n')installed ]] ||
      missing+=("$package")
  done
}

debian_offers() { apt-cache show "$1" >/dev/null 2>&1; }

python_can_build_extensions() {
  "${PYTHON:-python3}" -c 'import ensurepip, os, sysconfig
os.stat(sysconfig.get_path("include") + "/Python.h")' 2>/dev/null
}

case ${1:-} in
  build)
    need_program "${CXX:-c++}" g++
    need_program make
    need_program cmake
    need_program ninja ninja-build
    if has apt-get; then need_program ccache; fi
    need_debian_packages libcli11-dev libeigen3-dev libfast-float-dev libfmt-dev libgtest-dev \
      libhwy-dev libpugixml-dev nlohmann-json3-dev zlib1g-dev glslc libvulkan-dev
    # Debian's CMake package of libzip fails without the three programs.
    need_debian_packages libzip-dev zipcmp zipmerge ziptool
    ;;
  vulkan)
    need_debian_packages mesa-vulkan-drivers spirv-cross spirv-tools vulkan-validationlayers
    ;;
  python)
    python_can_build_extensions || missing+=(python3 python3-dev python3-venv)
    ;;
  lint)
    need_program clang-format
    if has apt-get && ! has clang-tidy-22 && debian_offers clang-tidy-22; then
      missing+=(clang-tidy-22 clang-22)
    fi
    has clang-tidy-22 || need_program clang-tidy
    ;;
  browser)
    has chromium || need_program chromium-headless-shell
    ;;
  fuzz)
    need_program clang++ clang
    need_program llvm-symbolizer llvm
    need_debian_packages libclang-rt-dev
    ;;
  arm)
    need_program aarch64-linux-gnu-g++ g++-aarch64-linux-gnu
    need_program qemu-aarch64 qemu-user
    ;;
  *)
    echo "usage: $0 build|vulkan|python|lint|browser|fuzz|arm" >&2
    exit 2
    ;;
esac
((${#missing[@]} > 0)) || exit 0

give_up() {
  echo "Gunwale needs these Debian packages, or their equivalents: ${missing[*]}" >&2
  echo "$1 Install them, or set GUNWALE_SKIP_SETUP=1 if they are here under other names." >&2
  exit 1
}

has apt-get || give_up "This system has no apt-get."
apt_get=(env DEBIAN_FRONTEND=noninteractive apt-get -qq)
if (($(id -u) != 0)); then
  has sudo || give_up "You are not root, and there is no sudo."
  apt_get=(sudo "${apt_get[@]}")
fi

echo "Installing ${missing[*]}"
# One unreachable source fails the update, though the others may hold every package.
"${apt_get[@]}" update || true
"${apt_get[@]}" install -y --no-install-recommends "${missing[@]}" || give_up "apt-get failed."
