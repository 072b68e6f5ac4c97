ramet_library(ramet_cluster *.cpp */*.cpp)
ramet_folder(ramet_cluster cluster)
target_link_libraries(ramet_cluster PUBLIC ramet_api PRIVATE nlohmann_json::nlohmann_json)
# This code only passes calls on, and compiles much faster with less optimization. KJ turns the last warning off with a
# pragma, which a precompiled header loses.
target_compile_options(ramet_cluster PRIVATE -O1 ${uses_kj_promises} $<$<CXX_COMPILER_ID:GNU>:-Wno-array-bounds>)
target_precompile_headers(ramet_cluster PRIVATE cluster.h)
