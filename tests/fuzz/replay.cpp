// In libFuzzer's place: ramet-fuzz --target=NAME DIRECTORY runs each file there once.

#include "fuzzing.h"
#include "ramet/storage/layers/file.h"

int main(int argc, char** argv) {
  using namespace ramet;
  LLVMFuzzerInitialize(&argc, &argv);
  fuzz::require(argc == 3 && !fs::is_empty(argv[2]), "the second argument is a directory with inputs");
  for (const auto& entry : fs::directory_iterator(argv[2])) {
    std::cerr << entry.path().filename().string() << "\n";
    const std::string input = read_file(entry);
    LLVMFuzzerTestOneInput(bytes_of(std::string_view(input)).data(), input.size());
  }
}
