"""Runs in a guest: rewrites blocks of RAM and files for ever, and checks each before it does.

It takes words from the pipe /run/churn.in. On "check" it checks everything, and answers in
/run/churn.out. On "rest" it does the same, and then stands still until the next word.
"""

import os
import select
import zlib

BLOCK = 32 * 1024
BLOCKS = 128
FILES = 16


class Churn:
    def __init__(self):
        self.ram = bytearray(BLOCK * BLOCKS)
        self.ram_sums = [zlib.crc32(bytes(BLOCK))] * BLOCKS
        self.files = [os.open(f"/root/churn{n}", os.O_RDWR | os.O_CREAT) for n in range(FILES)]
        self.file_sums = [zlib.crc32(b"")] * FILES
        self.steps = 0
        self.faults = 0

    def check_block(self, index):
        self.faults += zlib.crc32(self.ram[index * BLOCK : (index + 1) * BLOCK]) != self.ram_sums[index]

    def check_file(self, index):
        # From the disk, and not from the page cache.
        os.posix_fadvise(self.files[index], 0, 0, os.POSIX_FADV_DONTNEED)
        self.faults += zlib.crc32(os.pread(self.files[index], BLOCK, 0)) != self.file_sums[index]

    def step(self):
        data = os.urandom(512) * (BLOCK // 512)
        block, file = data[0] % BLOCKS, data[1] % FILES
        self.check_block(block)
        self.check_file(file)
        self.ram[block * BLOCK : (block + 1) * BLOCK] = data
        os.pwrite(self.files[file], data, 0)
        os.fdatasync(self.files[file])
        self.ram_sums[block] = self.file_sums[file] = zlib.crc32(data)
        self.steps += 1

    def check_all(self):
        for index in range(BLOCKS):
            self.check_block(index)
        for index in range(FILES):
            self.check_file(index)


def main():
    churn = Churn()
    words = os.open("/run/churn.in", os.O_RDWR)
    resting = False
    while True:
        churn.step()
        if select.select([words], [], [], None if resting else 0)[0]:
            resting = os.read(words, 100).strip() == b"rest"
            churn.check_all()
            with open("/run/churn.out", "w") as answer:
                print(churn.faults, churn.steps, file=answer)


main()
