// What the pager and the log of writes both need of Linux's userfaultfd.
#pragma once

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>

#include "ramet/schema/error.h"
#include "ramet/storage/layers/file.h"

namespace ramet::vmm {

// `device` is /dev/userfaultfd. The result is empty if the kernel lacks one of the features.
inline File make_userfaultfd(const File& device, uint64_t features) {
  File made(check(::ioctl(device.get(), USERFAULTFD_IOC_NEW, O_CLOEXEC | O_NONBLOCK), "make a userfaultfd"));
  uffdio_api greeting{UFFD_API, features, 0};
  return ::ioctl(made.get(), UFFDIO_API, &greeting) == 0 ? std::move(made) : File();
}

inline uffdio_range range_of(Bytes bytes) {
  return {reinterpret_cast<uintptr_t>(bytes.data()), bytes.size()};
}

inline void watch(const File& userfaultfd, Bytes range, uint64_t mode) {
  uffdio_register request{range_of(range), mode, 0};
  check(::ioctl(userfaultfd.get(), UFFDIO_REGISTER, &request), "watch the guest's RAM");
}

}  // namespace ramet::vmm
