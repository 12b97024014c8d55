# Writes OUTPUT, a C++ file that holds each SPIR-V file of MODULES as an array of words.

set(text "#include <cstdint>\n#include <span>\n\nnamespace gunwale::detail::vulkan::shaders {\n")
foreach(module IN LISTS MODULES)
  cmake_path(GET module STEM name)
  file(READ ${module} bytes HEX)
  string(REGEX REPLACE "(..)(..)(..)(..)" "0x\\4\\3\\2\\1,\n" words ${bytes})
  string(APPEND text "const std::uint32_t ${name}_words[] = {\n${words}};\n"
                     "extern constinit const std::span<const std::uint32_t> ${name}{${name}_words};\n")
endforeach()
file(WRITE ${OUTPUT} "${text}}\n")
