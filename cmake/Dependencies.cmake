# Finds the libraries that Gunwale builds on: an installed copy first, then a pinned download.

option(GUNWALE_FETCH "Download a pinned release of each library that is not installed" OFF)

# Package name, Debian package, conda-forge package, repository, tag.
set(GUNWALE_SOURCE_hwy libhwy-dev libhwy https://github.com/google/highway.git 1.2.0)
set(GUNWALE_SOURCE_fmt libfmt-dev fmt https://github.com/fmtlib/fmt.git 10.2.1)
set(GUNWALE_SOURCE_Eigen3 libeigen3-dev eigen https://gitlab.com/libeigen/eigen.git 3.4.0)
set(GUNWALE_SOURCE_CLI11 libcli11-dev cli11 https://github.com/CLIUtils/CLI11.git v2.4.2)
set(GUNWALE_SOURCE_nlohmann_json
    nlohmann-json3-dev nlohmann_json https://github.com/nlohmann/json.git v3.11.3)
set(GUNWALE_SOURCE_FastFloat
    libfast-float-dev fast_float https://github.com/fastfloat/fast_float.git v6.1.6)
# Debian's CMake package of libzip fails without the three programs.
set(GUNWALE_SOURCE_libzip
    "libzip-dev zipcmp zipmerge ziptool" libzip https://github.com/nih-at/libzip.git v1.11.2)
set(GUNWALE_SOURCE_pugixml libpugixml-dev pugixml https://github.com/zeux/pugixml.git v1.14)
set(GUNWALE_SOURCE_GTest libgtest-dev gtest https://github.com/google/googletest.git v1.14.0)

function(gunwale_fetch name)
  list(POP_FRONT GUNWALE_SOURCE_${name} debian conda repository tag)
  if(NOT GUNWALE_FETCH)
    message(FATAL_ERROR "${name} is missing. Install Debian's ${debian} or conda-forge's ${conda}, "
                        "or configure with -DGUNWALE_FETCH=ON to download ${tag}.")
  endif()
  include(FetchContent)
  set(CMAKE_POLICY_DEFAULT_CMP0077 NEW)
  foreach(extra BUILD_TESTING HWY_ENABLE_TESTS HWY_ENABLE_EXAMPLES HWY_ENABLE_CONTRIB
                EIGEN_BUILD_DOC INSTALL_GTEST)
    set(${extra} OFF)
  endforeach()
  if(name STREQUAL "libzip")
    # A static library that needs zlib alone.
    foreach(extra BUILD_SHARED_LIBS BUILD_TOOLS BUILD_REGRESS BUILD_OSSFUZZ BUILD_EXAMPLES BUILD_DOC
                  ENABLE_COMMONCRYPTO ENABLE_GNUTLS ENABLE_MBEDTLS ENABLE_OPENSSL
                  ENABLE_BZIP2 ENABLE_LZMA ENABLE_ZSTD)
      set(${extra} OFF)
    endforeach()
  endif()
  FetchContent_Declare(${name} GIT_REPOSITORY ${repository} GIT_TAG ${tag} GIT_SHALLOW ON)
  FetchContent_MakeAvailable(${name})
  if(name STREQUAL "hwy" AND NOT TARGET hwy::hwy)
    add_library(hwy::hwy ALIAS hwy)
  endif()
endfunction()

macro(gunwale_require name)
  find_package(${name} CONFIG QUIET)
  if(NOT ${name}_FOUND)
    gunwale_fetch(${name})
  endif()
endmacro()

find_package(Threads REQUIRED)
gunwale_require(hwy)
gunwale_require(fmt)
gunwale_require(Eigen3)
gunwale_require(nlohmann_json)
gunwale_require(FastFloat)
find_package(Iconv REQUIRED)

# zlib ships no CMake package of its own, and is on nearly every system, so it is never downloaded.
find_package(ZLIB QUIET)
if(NOT ZLIB_FOUND)
  message(FATAL_ERROR "zlib is missing. Install Debian's zlib1g-dev or conda-forge's zlib.")
endif()
gunwale_require(libzip)
