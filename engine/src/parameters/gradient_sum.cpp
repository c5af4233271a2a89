#include <bit>
#include <spool/detail/gradient_sum.hpp>

#include "common.hpp"

namespace spool::detail {
namespace {

/// Adds each row of `share` to the row of `target` that `places` has for it.
void add_to_places(const Tensor& target, const GradCell::Rows& share, const std::int64_t* places) {
    if (share.values.empty()) return;
    const std::int64_t count = share.ids.numel();
    const std::int64_t width = share.values.numel() / count;
    const Tensor values = as_type(share.values, target.dtype());
    visit_float(target.dtype(), [&]<class T>(T) {
        for (std::int64_t i = 0; i < count; ++i) {
            if (places[i] < 0) continue;
            T* __restrict const sum = raw_mut<T>(target) + places[i] * width;
            const T* __restrict const row = raw<T>(values) + i * width;
            for (std::int64_t c = 0; c < width; ++c) sum[c] += row[c];
        }
    });
}

/// Each id once, in the order of arrival, with the sum of its rows. The shares have `count` rows in all. A hash table
/// keeps the cost in line with that count.
GradCell::Rows merged_rows(const RowShares& shares, std::int64_t count) {
    const auto bits = std::bit_width(static_cast<std::uint64_t>(count)) + 2;
    PoolVector<std::int64_t> table(std::size_t{1} << bits, -1), found;
    found.reserve(static_cast<std::size_t>(count));
    const auto place_for = [&](std::int64_t id) {
        std::size_t slot = (static_cast<std::uint64_t>(id) * 0x9E3779B97F4A7C15) >> (64 - bits);
        while (table[slot] >= 0 && found[table[slot]] != id) slot = (slot + 1) & (table.size() - 1);
        if (table[slot] >= 0) return table[slot];
        found.push_back(id);
        return table[slot] = std::ssize(found) - 1;
    };
    const Scratch<std::int64_t> places(count + 1);
    std::int64_t* place = places.data();
    for (const auto& [ids, values] : shares) {
        for (const std::int64_t id : std::span(raw<std::int64_t>(ids), ids.numel()))
            *place++ = id < 0 ? id : place_for(id);
    }
    Shape shape = shares.front().values.shape();
    shape[0] = std::ssize(found);
    GradCell::Rows total{tensor(found), zeros(shape, shares.front().values.dtype())};
    place = places.data();
    for (const GradCell::Rows& share : shares)
        add_to_places(total.values, share, std::exchange(place, place + share.ids.numel()));
    return total;
}

}  // namespace

void add_rows(Tensor& dense, const Shape& shape, const RowShares& shares) {
    if (!dense.defined()) dense = zeros(shape, shares.front().values.dtype());
    make_exclusive(dense);
    for (const GradCell::Rows& share : shares) add_to_places(dense, share, raw<std::int64_t>(share.ids));
}

GradCell::Rows checked_rows(std::string_view action, const GradCell::Rows& rows, const Shape& shape, DType dtype) {
    if (rows.ids.dim() != 1 || rows.ids.dtype() != DType::i64)
        fail<ShapeError>(action, ": the ids must be a vector of i64, not ", rows.ids.dtype(), " ", rows.ids.shape());
    Shape wanted = shape;
    if (!shape.empty()) wanted[0] = rows.ids.numel();
    if (shape.empty() || rows.values.shape() != wanted)
        fail<ShapeError>(action, ": ", rows.values.shape(), " is not ", rows.ids.numel(), " rows of ", shape);
    const Tensor ids = packed(rows.ids);
    for (const std::int64_t id : ids.data<std::int64_t>()) {
        if (id < 0 || id >= shape[0]) fail<ShapeError>(action, ": there is no row ", id, " in ", shape);
    }
    return {ids, packed(rows.values.detach().to(dtype))};
}

Tensor dense_gradient(const GradCell::Rows& rows, const Shape& shape) {
    if (!rows.ids.defined()) return rows.values;
    Tensor dense;
    add_rows(dense, shape, {rows});
    return dense;
}

void GradientSum::append(RowShares&& shares) noexcept {
    for (const GradCell::Rows& share : shares) waiting_rows_ += share.ids.numel() + 1;
    waiting_.splice(waiting_.end(), shares);
}

void GradientSum::clear() noexcept {
    settled = {};
    waiting_.clear();
    waiting_rows_ = 0;
}

GradCell::Rows& GradientSum::settle() {
    if (waiting_.empty()) return settled;
    if (settled.ids.defined()) {
        RowShares all = waiting_;
        all.push_front(settled);
        settled = merged_rows(all, waiting_rows_ + settled.ids.numel());
    } else if (settled.values.defined()) {
        add_rows(settled.values, {}, waiting_);
    } else {
        settled = merged_rows(waiting_, waiting_rows_);
    }
    waiting_.clear();
    waiting_rows_ = 0;
    return settled;
}

void GradientSum::settle_if_due() {
    if (waiting_rows_ > (settled.ids.defined() ? settled.ids.numel() : 0)) settle();
}

Tensor& GradientSum::make_dense(const Shape& shape) {
    if (settle().ids.defined()) settled = {.ids = {}, .values = dense_gradient(settled, shape)};
    return settled.values;
}

}  // namespace spool::detail
