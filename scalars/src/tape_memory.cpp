#include "tape_memory.hpp"

#include <sys/mman.h>

#include <spool/detail/fail.hpp>

namespace spool::detail {
namespace {

constexpr std::size_t huge_page = std::size_t{2} << 20;

/// The entries, then an adjoint for each of them and for as many variables.
std::size_t bytes_for(std::size_t capacity) { return (capacity + 1) * (sizeof(TapeEntry) + 2 * sizeof(double)); }

void* reserve(std::size_t bytes) {
    void* const start =
        mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return start == MAP_FAILED ? nullptr : start;
}

/// A long tape is a fifth faster on huge pages. The ends of an array stay on small ones, so a short tape stays small.
void prefer_huge_pages(const void* begin, const void* end) {
    const std::uintptr_t low = (reinterpret_cast<std::uintptr_t>(begin) / huge_page + 1) * huge_page;
    const std::uintptr_t high = (reinterpret_cast<std::uintptr_t>(end) - huge_page / 4) / huge_page * huge_page;
    if (low < high) madvise(reinterpret_cast<void*>(low), high - low, MADV_HUGEPAGE);
}

}  // namespace

TapeMemory::TapeMemory(std::size_t wanted) : limit(wanted), capacity(wanted) {
    void* start = reserve(bytes_for(capacity));
    while (!start && capacity > 1) {
        // Addresses are scarce, so leave most of them to the rest of the program.
        capacity /= 2;
        if (void* const trial = reserve(4 * bytes_for(capacity))) {
            munmap(trial, 4 * bytes_for(capacity));
            start = reserve(bytes_for(capacity));
        }
    }
    if (!start) fail<MemoryError>("Tape: the system refused the memory for a tape");
    entries = static_cast<TapeEntry*>(start);
    adjoints = reinterpret_cast<double*>(entries + first_variable());
    prefer_huge_pages(entries, adjoints);
    prefer_huge_pages(adjoints, adjoints + first_variable());
}

TapeMemory::~TapeMemory() { munmap(entries, bytes_for(capacity)); }

}  // namespace spool::detail
