# torchlink export pkgconfig build/torch
# CXX="torchlink-cc c++" meson setup build --pkg-config-path="$PWD/build/torch"
# meson compile -C build && build/trace
project('trace', 'cpp')

executable('trace', 'main.cpp', dependencies: dependency('libtorch'))
