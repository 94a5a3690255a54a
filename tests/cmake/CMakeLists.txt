# SPDX-License-Identifier: MIT
# A user's project. CI builds it against an installation that has been moved.
cmake_minimum_required(VERSION 3.19)
project(installed C)

foreach(unfit 99 0.0...0.1 0.1...<0.2)
    find_package(rdzv ${unfit} QUIET)
    if(rdzv_FOUND)
        message(FATAL_ERROR "rdzv ${rdzv_VERSION} was taken for ${unfit}")
    endif()
endforeach()

# Twice, as when a dependency asks for it too.
find_package(rdzv REQUIRED)
find_package(rdzv 0.1...99 REQUIRED)

add_executable(installed ../installed.c)
target_link_libraries(installed rdzv::coll rdzv::server)
