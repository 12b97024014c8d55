# An outside project: it sees Gunwale only through the installed package.
cmake_minimum_required(VERSION 3.25)
project(gunwale_consumer LANGUAGES CXX)

find_package(gunwale 0.1 REQUIRED)

add_executable(consumer consumer.cpp)
target_link_libraries(consumer PRIVATE gunwale::gunwale)

enable_testing()
add_test(NAME consumer COMMAND consumer ${gunwale_VERSION})
