# What Ramet's libraries link, for its own build and for the programs that find its package.

# The package libramet-dev depends on these, so each library below needs its Debian package here.
set(ramet_dev_packages libcaf-dev libcapnp-dev libcurl4-openssl-dev libpugixml-dev librocksdb-dev libsodium-dev
  libspdlog-dev libssl-dev libtomlplusplus-dev libutf8proc-dev libxxhash-dev libzstd-dev nlohmann-json3-dev pkg-config
  prometheus-cpp-dev zlib1g-dev)

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(OpenSSL REQUIRED)
find_package(spdlog REQUIRED)
pkg_check_modules(CAPNP REQUIRED IMPORTED_TARGET capnp-rpc)
pkg_check_modules(CAPNP_JSON REQUIRED IMPORTED_TARGET capnp-json)
pkg_check_modules(CURL REQUIRED IMPORTED_TARGET libcurl)
pkg_check_modules(KJ_GZIP REQUIRED IMPORTED_TARGET kj-gzip)
pkg_check_modules(KJ_HTTP REQUIRED IMPORTED_TARGET kj-http)
pkg_check_modules(KJ_TLS REQUIRED IMPORTED_TARGET kj-tls)
pkg_check_modules(PROMETHEUS REQUIRED IMPORTED_TARGET prometheus-cpp-core)
pkg_check_modules(PUGIXML REQUIRED IMPORTED_TARGET pugixml)
pkg_check_modules(UTF8PROC REQUIRED IMPORTED_TARGET libutf8proc)
pkg_check_modules(TOML REQUIRED IMPORTED_TARGET tomlplusplus)
