// A guest without an operating system, for quick tests and for timing the host's side. It says "ready", and
// then obeys letters on its serial port:
//
//   w  writes to every page of its RAM, and says "wrote N", counting its passes
//   W  the same, in an order in which they lie far apart
//   c  checks every page, and a vector register, and says "good N" or "bad N"
//   l  adds one to the last word of its RAM, and says "last N"
//   p  writes to 16 MiB of its RAM, and says "patched N", counting the times
//   m  takes two more bytes, a cell from 0 to 3 and a value, puts that in RAM, and says "ram 0"
//   d  the same for a page of the disk, and says "disk STATUS"
//   f  flushes the disk, and says "flush STATUS"
//   s  says "cells N", with a byte for each cell: the lowest four in RAM, and then those on the disk
//   y  writes the disk's first 64 MiB, and says "filled STATUS"
//   z  rewrites another 64 KiB of its RAM and of those, and says "changed STATUS"
//   x  reads them all, and says "read STATUS"
//   a  dirties the next 1 MiB of its RAM, and says nothing
//   A  the same, in pages that lie far apart
//   b  keeps rewriting 32 MiB, until more is typed
//   v  says "whole N" if its RAM has all the N writes of those three, and else "torn N"
//   n  fills its next 16 MiB, from 32 MiB on, with noise that doesn't compress, and says "noise N"
//   N  says "noise N" if all that is as it was, and else "torn N"
//   0  zeroes what `w` wrote, and says "wrote 0"
//   P  takes one more byte, and has so many vCPUs write and verify RAM and disk, until more is typed
//   V  says "whole N" if they have found no fault in their N writes, and else "torn FAULTS"
//   R  takes two more bytes, reads the first times 4096 pages of the disk at random, and says "read STATUS".
//   If
//      the second is 1, it writes and flushes meanwhile
//   g  says its VM generation id
//   o  powers off
//   r  resets
//   t  causes a triple fault

#include "disk.h"
#include "loads.h"

constinit Disk disk;

namespace {

constexpr uint64_t kOwnMemoryEnd = 2 * kMiB;
constexpr uint64_t kBuffer = 12 * kMiB;  // For the disk. `c` finds it changed.
constexpr uint64_t kFarPages = 7919;

struct MemoryRange {
  uint64_t address;
  uint64_t size;
  uint64_t type;
};

struct StartInfo {
  Array<uint64_t, 5> unused;
  const MemoryRange* ranges;
  uint32_t range_count;
};

void print_number(uint64_t number) {
  uint64_t power = 1;
  while (number / power >= 10) {
    power *= 10;
  }
  for (; power > 0; power /= 10) {
    write_port(kSerial, '0' + number / power % 10);
  }
}

void say(const char* text, uint64_t number) {
  for (; *text != 0; ++text) {
    write_port(kSerial, *text);
  }
  print_number(number);
  write_port(kSerial, '\n');
}

char next_command() {
  while (!has_input()) {
    asm volatile("hlt");
  }
  return static_cast<char>(read_port(kSerial));
}

// A `stride` above 1 is a prime that divides no range's count of pages.
template <typename Visit>
void for_each_page(const StartInfo& info, const Visit& visit, uint64_t stride = 1) {
  for (uint32_t index = 0; index < info.range_count; ++index) {
    const MemoryRange range = info.ranges[index];
    const uint64_t count = range.type == 1 ? (range.size + kPageBytes - 1) / kPageBytes : 0;
    for (uint64_t step = 0; step < count; ++step) {
      if (const uint64_t page = range.address + step * stride % count * kPageBytes; page >= kOwnMemoryEnd) {
        visit(page);
      }
    }
  }
}

void write_pass(const StartInfo& info, uint64_t pass, uint64_t stride = 1) {
  for_each_page(info, [pass](uint64_t page) { word_at(page) = page * pass; }, stride);
  // The compiler uses no vector registers here, so only a lost state can change this one.
  asm volatile("movq %0, %%xmm7" : : "r"(pass));
}

bool holds_pass(const StartInfo& info, uint64_t pass) {
  uint64_t vector = 0;
  asm volatile("movq %%xmm7, %0" : "=r"(vector));
  bool good = vector == pass;
  for_each_page(info, [&](uint64_t page) { good &= word_at(page) == page * pass; });
  return good;
}

uint64_t count_in_last_word(const StartInfo& info) {
  const MemoryRange* last = &info.ranges[info.range_count - 1];
  while (last->type != 1 || last->address + last->size <= kOwnMemoryEnd) {
    --last;
  }
  volatile uint64_t& word = word_at(last->address + last->size - sizeof(uint64_t));
  word = word + 1;
  return word;
}

// Adds one to a word of each page that it dirties, so their sum shows a write that was lost.
class Dirtier {
 public:
  explicit Dirtier(const StartInfo& info) {
    for (uint32_t index = 0; index < info.range_count; ++index) {
      if (const MemoryRange range = info.ranges[index];
          range.type == 1 && range.address <= kStart && range.address + range.size > kStart) {
        pages_ = (range.address + range.size - kStart) / kPageBytes;
      }
    }
  }

  void obey(char command) {
    if (command == 'v') {
      uint64_t sum = 0;
      for (uint64_t page = 0; page < pages_; ++page) {
        sum += word_of(page);
      }
      say(sum == writes_ ? "whole " : "torn ", writes_);
    } else if (command == 'b') {
      while (!has_input()) {
        dirty(1, 32 * kMiB / kPageBytes);
      }
    } else {
      dirty(command == 'a' ? 1 : kFarPages, pages_);
    }
  }

 private:
  static constexpr uint64_t kStart = 16 * kMiB;

  static volatile uint64_t& word_of(uint64_t page) {
    return word_at(kStart + page * kPageBytes + 2 * sizeof(uint64_t));
  }

  void dirty(uint64_t stride, uint64_t pages) {
    for (uint64_t count = 0; count < kMiB / kPageBytes; ++count) {
      volatile uint64_t& word = word_of(++writes_ * stride % pages);
      word = word + 1;
    }
  }

  uint64_t pages_ = 0;
  uint64_t writes_ = 0;
};

constexpr uint64_t kNoiseStart = 32 * kMiB;
constexpr uint64_t kNoiseBytes = 16 * kMiB;

// The finalizer of SplitMix64.
uint64_t noise_at(uint64_t address) {
  address = (address ^ address >> 30) * 0xbf58476d1ce4e5b9;
  address = (address ^ address >> 27) * 0x94d049bb133111eb;
  return address ^ address >> 31;
}

void obey_for_noise(char command, uint64_t& count) {
  const uint64_t start = kNoiseStart + (command == 'n' ? count++ * kNoiseBytes : 0);
  bool is_whole = true;
  for (uint64_t address = start; address < kNoiseStart + count * kNoiseBytes; address += sizeof address) {
    if (command == 'n') {
      word_at(address) = noise_at(address);
    }
    is_whole &= word_at(address) == noise_at(address);
  }
  say(is_whole ? "noise " : "torn ", count);
}

uint64_t cell_address(uint64_t cell) {
  return (3 + cell * 3 / 2) * kMiB + cell * kPageBytes;
}

void fill_buffer(uint64_t size, uint64_t word) {
  for (uint64_t offset = 0; offset < size; offset += sizeof word) {
    word_at(kBuffer + offset) = word;
  }
}

uint8_t write_disk_cell(uint8_t cell, uint8_t value) {
  fill_buffer(kPageBytes, value * 0x0101010101010101);
  return disk.request(Disk::kWrite, cell * 2 * kPageBytes, kBuffer, kPageBytes);
}

// 255 stands for a page that can't be read, or is torn.
uint64_t read_cells() {
  uint64_t cells = 0;
  for (uint64_t cell = 0; cell < 4; ++cell) {
    bool good = disk.request(Disk::kRead, cell * 2 * kPageBytes, kBuffer, kPageBytes) == 0;
    good &= word_at(kBuffer) == word_at(kBuffer + kPageBytes - sizeof(uint64_t));
    cells |= word_at(cell_address(cell)) << 8 * cell | (good ? word_at(kBuffer) & 255 : 255)
                                                           << 8 * (4 + cell);
  }
  return cells;
}

uint8_t transfer_all(uint32_t direction) {
  uint8_t status = 0;
  for (uint64_t offset = 0; offset < 64 * kMiB; offset += kMiB) {
    status |= disk.request(direction, offset, kBuffer, kMiB);
  }
  return status;
}

void obey_for_storage(char command, uint64_t& counter) {
  if (command == 'm' || command == 'd') {
    const auto cell = static_cast<uint8_t>(next_command() & 3);
    const auto value = static_cast<uint8_t>(next_command());
    if (command == 'm') {
      word_at(cell_address(cell)) = value;
      say("ram ", 0);
    } else {
      say("disk ", write_disk_cell(cell, value));
    }
  } else if (command == 'p') {
    ++counter;
    for (uint64_t page = 16 * kMiB; page < 32 * kMiB; page += kPageBytes) {
      word_at(page + sizeof(uint64_t)) = counter;
    }
    say("patched ", counter);
  } else if (command == 'f') {
    say("flush ", disk.request(Disk::kFlush, 0, 0, 0));
  } else if (command == 's') {
    say("cells ", read_cells());
  } else if (command == 'y') {
    fill_buffer(kMiB, ~0ULL);
    say("filled ", transfer_all(Disk::kWrite));
  } else if (command == 'z') {
    constexpr uint64_t kPieceBytes = 16 * kPageBytes;
    const uint64_t offset = ++counter * 37 % 1024 * kPieceBytes;
    for (uint64_t page = 0; page < kPieceBytes; page += kPageBytes) {
      word_at(32 * kMiB + offset + page + sizeof(uint64_t)) = counter;
    }
    say("changed ", disk.request(Disk::kWrite, offset, 32 * kMiB + offset, kPieceBytes));
  } else if (command == 'x') {
    say("read ", transfer_all(Disk::kRead));
  }
}

}  // namespace

extern "C" [[noreturn]] void guest_main(const StartInfo& info) {
  write_port(kSerial + 1, 1);  // Interrupt on input.
  say("ready ", 0);
  Dirtier dirtier(info);
  for (uint64_t pass = 0, counter = 0, noise = 0;;) {
    switch (const char command = next_command()) {
      case 'w':
      case 'W':
        write_pass(info, ++pass, command == 'w' ? 1 : kFarPages);
        say("wrote ", pass);
        break;
      case '0':
        write_pass(info, pass = 0);
        say("wrote ", pass);
        break;
      case 'n':
      case 'N':
        obey_for_noise(command, noise);
        break;
      case 'P':
        work_in_parallel(next_command());
        break;
      case 'V': {
        const auto [writes, faults] = parallel_work_so_far();
        say(faults == 0 ? "whole " : "torn ", faults == 0 ? writes : faults);
        break;
      }
      case 'R': {
        const uint64_t count = static_cast<uint8_t>(next_command()) * uint64_t{4096};
        say("read ", read_at_random(count, next_command() == 1));
        break;
      }
      case 'c':
        say(holds_pass(info, pass) ? "good " : "bad ", pass);
        break;
      case 'l':
        say("last ", count_in_last_word(info));
        break;
      case 'a':
      case 'A':
      case 'b':
      case 'v':
        dirtier.obey(command);
        break;
      case 'g':
        say("generation ", word_at(0xff000));
        break;
      case 'o':
        write_port(0x600, 0x34);
        break;
      case 'r':
        write_port(0x601, 1);
        break;
      case 't':
        asm volatile("ud2");
        break;
      default:
        obey_for_storage(command, counter);
    }
  }
}
