add_executable(ramet-freestanding start.S guest.cpp loads.cpp)
target_compile_options(ramet-freestanding PRIVATE
  -ffreestanding -fno-pie -fno-stack-protector -fno-exceptions -fno-asynchronous-unwind-tables -fcf-protection=none
  -mgeneral-regs-only -mno-red-zone -fno-sanitize=all -O2)

add_executable(ramet-injection injection.S)
add_executable(ramet-exchange exchange.S)

foreach(program ramet-freestanding ramet-injection ramet-exchange)
  target_link_options(${program} PRIVATE
    -fno-sanitize=all -nostdlib -static -no-pie -Wl,-Ttext-segment=0x100000,--build-id=none,-z,noexecstack)
endforeach()
