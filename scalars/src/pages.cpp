

#include <sys/mman.h>

#include <algorithm>
#include <spool/detail/fail.hpp>
#include <spool/detail/pages.hpp>

namespace spool::detail {

Pages::~Pages() {
    if (start_) munmap(start_, size_);
}

void Pages::grow(std::size_t bytes) {
    constexpr std::size_t unit = std::size_t{1} << 16, huge_page = std::size_t{2} << 20;
    // A large array grows by an eighth, so that it leaves addresses for the rest of the program.
    const std::size_t generous = size_ + (size_ < 32 * huge_page ? size_ : size_ / 8);
    for (const std::size_t wanted : {std::max(bytes, generous), bytes}) {
        const std::size_t step = wanted < huge_page ? unit : huge_page, size = (wanted + step - 1) / step * step;
        void* const start = start_ ? mremap(start_, size_, size, MREMAP_MAYMOVE)
                                   : mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (start == MAP_FAILED) continue;
        start_ = start, size_ = size;
        if (size >= huge_page) madvise(start, size, MADV_HUGEPAGE);  // A long tape is a fifth faster on those.
        return;
    }
    fail<MemoryError>("Tape: the system refused ", bytes, " bytes; scalars::iterate and apply_rows need less");
}

}  // namespace spool::detail
