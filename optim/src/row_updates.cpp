// A first-order update of some rows of a table.
// Rows are copied side by side, a block at a time, updated there by the dense kernel, and copied back.
#include <algorithm>
#include <cstring>
#include <spool/detail/parallel.hpp>

#include "update_kernels.hpp"

namespace spool::detail {
namespace {

constexpr std::int64_t block_bytes = 2048;
constexpr std::int64_t cache_line = 64;

/// Counts bytes as the gradient does, and finds their places in a table.
struct RowPlaces {
    std::span<const std::int64_t> ids;
    std::int64_t row_bytes;

    /// Calls `visit(place in the table, place after begin, size)` for each piece of a row.
    template <class Visit>
    void each_piece(std::int64_t begin, std::int64_t end, const Visit& visit) const {
        auto id = ids.begin() + begin / row_bytes;
        for (std::int64_t at = begin, column = begin % row_bytes; at < end; ++id, column = 0) {
            const std::int64_t size = std::min(row_bytes - column, end - at);
            visit(*id * row_bytes + column, at - begin, static_cast<std::size_t>(size));
            at += size;
        }
    }
};

void update_blocks(const UpdateRule& rule, const UpdateArrays& arrays, const RowPlaces& places, std::int64_t begin,
                   std::int64_t end) {
    void* const all[] = {arrays.value, arrays.state[0], arrays.state[1], arrays.state[2]};
    const auto count = static_cast<std::size_t>(std::ranges::find(all, nullptr) - all);
    const auto table = [&](std::size_t k) { return static_cast<std::byte*>(all[k]); };
    alignas(cache_line) std::byte blocks[std::size(all)][block_bytes];
    UpdateArrays near = arrays;
    near.value = blocks[0];
    for (std::size_t k = 1; k < count; ++k) near.state[k - 1] = blocks[k];

    for (std::int64_t first = begin; first < end; first += block_bytes) {
        const std::int64_t last = std::min(first + block_bytes, end);
        for (std::size_t k = 0; k < count; ++k) {
            // The rows of a large table lie beyond every cache.
            places.each_piece(last, std::min(last + block_bytes, end), [&](auto far, auto /*at*/, std::size_t size) {
                for (std::size_t line = 0; line < size; line += cache_line) __builtin_prefetch(table(k) + far + line);
            });
            places.each_piece(first, last,
                              [&](auto far, auto at, auto size) { std::memcpy(blocks[k] + at, table(k) + far, size); });
        }
        near.grad = static_cast<const std::byte*>(arrays.grad) + first;
        update_kernel()(rule, near, 0, (last - first) / static_cast<std::int64_t>(size_of(arrays.dtype)));
        for (std::size_t k = 0; k < count; ++k) {
            places.each_piece(first, last,
                              [&](auto far, auto at, auto size) { std::memcpy(table(k) + far, blocks[k] + at, size); });
        }
    }
}

}  // namespace

void update_rows(const UpdateRule& rule, const UpdateArrays& arrays, std::span<const std::int64_t> ids,
                 std::int64_t count) {
    if (count == 0) return;
    const std::int64_t bytes = count * static_cast<std::int64_t>(size_of(arrays.dtype));
    const RowPlaces places{ids, bytes / std::ssize(ids)};
    parallel_for(ceil_div(bytes, block_bytes), grain_for(block_bytes), [&](std::int64_t begin, std::int64_t end) {
        update_blocks(rule, arrays, places, begin * block_bytes, std::min(end * block_bytes, bytes));
    });
}

}  // namespace spool::detail
