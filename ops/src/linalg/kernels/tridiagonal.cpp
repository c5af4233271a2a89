// Small matrices take the QR iteration. A larger one is cut in two, which leaves a term of rank one, and the halves'
// eigenvectors are mixed by one matrix product: Cuppen's method, with Gu and Eisenstat's way to keep them orthogonal.
#include <numeric>

#include "linalg/kernels/orthogonal.hpp"

namespace spool::detail {
namespace {

constexpr double epsilon = std::numeric_limits<double>::epsilon();

/// One implicit QR step with Wilkinson's shift, on the rows [0, last]. Returns how many rotations it made.
Index chase_bulge(Tridiagonal t, Index last, Rotation* rotations) {
    double* const d = t.diagonal;
    double* const e = t.beside;
    const double gap = (d[last - 1] - d[last]) / 2;
    const double link = e[last - 1] * e[last - 1];
    double g = d[0] - d[last] + link / (gap + std::copysign(std::sqrt(gap * gap + link), gap));
    Rotation turn{1, 1};
    double moved = 0;
    Index k = 0;
    for (; k < last; ++k) {
        const double f = turn.sine * e[k];
        const double b = turn.cosine * e[k];
        const double squares = f * f + g * g;
        if (squares < 0x1p-1000) break;  // The matrix has split here.
        // Each step waits for the one before, so the root and the division run side by side.
        const double length = std::sqrt(squares);
        const double inverse = 1 / squares;
        if (k > 0) e[k - 1] = length;
        rotations[k] = turn = {g * inverse * length, f * inverse * length};
        d[k] -= moved;
        const double mixed = (d[k + 1] - d[k]) * f + 2 * b * g;
        moved = f * inverse * mixed;
        d[k] += moved;
        g = g * inverse * mixed - b;
    }
    d[k] -= moved;
    if (k > 0) e[k - 1] = g;
    return k;
}

void iterate(Tridiagonal t, Index size, Rows<double> vectors) {
    double largest = 0;
    for (Index i = 0; i + 1 < size; ++i) largest = std::max(largest, std::abs(t.beside[i]));
    const double floor = std::max(epsilon * largest, 0x1p-440);
    const auto links = [&](Index i) {
        return std::abs(t.beside[i]) > epsilon / 2 * (std::abs(t.diagonal[i]) + std::abs(t.diagonal[i + 1]) + floor);
    };
    for (Index i = 0; vectors.data && i < size; ++i) vectors[i][i] = 1;
    const Scratch<Rotation> rotations(size);
    // A value takes about two steps. The bound only rules out an endless loop.
    for (Index last = size - 1, steps = 0; last > 0 && steps < 100 * size; ++steps) {
        Index first = last;
        while (first > 0 && links(first - 1)) --first;
        if (first > 0) t.beside[first - 1] = 0;
        if (first == last) {
            --last;
            continue;
        }
        const Index count = chase_bulge(t.from(first), last - first, rotations.data());
        if (vectors.data) row_kernels(0.0).rotate(rotations.data(), count, vectors.from(first, 0), size);
    }
}

/// A root of `1 + Σ weight / (pole - x)`, as its offset from the nearer pole. That keeps all the digits of its distance
/// to each pole.
struct Root {
    double origin, offset;

    [[nodiscard]] double distance_to(double pole) const { return (pole - origin) - offset; }
};

/// The root above pole `k`. Each step fits a fraction to the poles on either side, and solves for that.
Root find_root(const double* poles, const double* weights, Index count, Index k) {
    const bool is_last = k + 1 == count;
    const double gap = is_last ? 4 * std::accumulate(weights, weights + count, 0.0) : poles[k + 1] - poles[k];
    Root root{poles[k], gap / 2};
    double low = 0;
    double high = gap;
    double other = gap;  // The farther pole, from the nearer.
    for (int step = 0; step < 200; ++step) {
        const PoleSums sums = row_kernels(0.0).sum_poles(poles, weights, count, root.origin, root.offset);
        const double value = 1 + sums.total;
        if (std::abs(value) <= 4 * epsilon * (1 + sums.magnitude)) break;
        if (step == 0 && value < 0 && !is_last) {
            root = {poles[k + 1], -gap / 2};
            other = -gap;
            high = 0;
        }
        (value < 0 ? low : high) = root.offset;
        const double near_slope = other > 0 ? sums.slope_below : sums.slope_above;
        const double far_slope = other > 0 ? sums.slope_above : sums.slope_below;
        const double far = other - root.offset;
        const double near_weight = root.offset * root.offset * near_slope;
        const double constant = value + root.offset * near_slope - far * far_slope;
        const double middle = constant * other + near_weight + far * far * far_slope;
        const double spread = std::sqrt(std::abs(middle * middle - 4 * constant * near_weight * other));
        double next = middle > 0 ? 2 * near_weight * other / (middle + spread) : (middle - spread) / (2 * constant);
        if (!(next > low && next < high)) next = (low + high) / 2;
        if (next == low || next == high) break;
        root.offset = next;
    }
    return root;
}

/// Replaces the ascending `poles` by the eigenvalues of `diag(poles) + z · zᵀ`, and writes its eigenvectors as rows.
void diagonalize_update(double* poles, const double* z, Index count, Rows<double> vectors) {
    const Workspace<double> room(2, count);
    double* const weights = room[0];
    double* const exact = room[1];
    const Scratch<Root> roots(count);
    for (Index j = 0; j < count; ++j) weights[j] = z[j] * z[j];
    parallel_each(count, grain_for(8 * count), [&](Index k) { roots[k] = find_root(poles, weights, count, k); });
    // The vectors are orthogonal only if they come from the z for which the rounded roots are exact.
    std::fill_n(exact, count, 1.0);
    for (Index k = 0; k < count; ++k) {
        const Root root = roots[k];
        const double pole = poles[k];
        for (Index j = 0; j < k; ++j) exact[j] *= root.distance_to(poles[j]) / (poles[j] - pole);
        exact[k] *= -root.distance_to(pole);
        for (Index j = k + 1; j < count; ++j) exact[j] *= root.distance_to(poles[j]) / (poles[j] - pole);
    }
    for (Index j = 0; j < count; ++j) exact[j] = std::copysign(std::sqrt(exact[j]), z[j]);
    for (Index k = 0; k < count; ++k) {
        const Root root = roots[k];
        double* const row = vectors[k];
        for (Index j = 0; j < count; ++j) row[j] = exact[j] / root.distance_to(poles[j]);
        row_kernels(0.0).scale(row, 1 / std::sqrt(row_kernels(0.0).dot(row, row, count)), count);
    }
    for (Index k = 0; k < count; ++k) poles[k] = roots[k].origin + roots[k].offset;
}

/// An eigenvector of one half, or a mix of some with nearly equal values.
struct Member {
    Index row;
    double z;         ///< Its entry beside the cut.
    bool reaches[2];  ///< Into each half.
};

/// The vectors that the `link` between the halves changes, in the order of their values, which are all distinct.
PoolVector<Member> deflate(double* values, Index size, Index half, double link, double tolerance,
                           Rows<double> vectors) {
    PoolVector<Member> members;
    for (const Index row : sorted_order(values, size)) {
        Member next{row,
                    row < half ? vectors[row][half - 1] : std::copysign(1.0, link) * vectors[row][half],
                    {row < half, row >= half}};
        if (std::abs(link * next.z) <= tolerance) continue;
        if (!members.empty()) {
            const Member& last = members.back();
            const double length = std::sqrt(last.z * last.z + next.z * next.z);
            const Rotation turn{next.z / length, -last.z / length};
            const double gap = values[row] - values[last.row];
            if (std::abs(gap * turn.cosine * turn.sine) <= tolerance) {  // A rotation takes one of the two out.
                row_kernels(0.0).rotate(&turn, 1, {vectors[last.row], (row - last.row) * vectors.stride}, size);
                values[last.row] += turn.sine * turn.sine * gap;
                values[row] -= turn.sine * turn.sine * gap;
                next = {row, length, {next.reaches[0] || last.reaches[0], next.reaches[1] || last.reaches[1]}};
                members.pop_back();
            }
        }
        members.push_back(next);
    }
    return members;
}

void join_halves(double* values, Index size, Index half, double link, Rows<double> vectors) {
    double largest = std::abs(link);
    for (Index i = 0; i < size; ++i) largest = std::max(largest, std::abs(values[i]));
    const PoolVector<Member> kept = deflate(values, size, half, link, 4 * epsilon * largest, vectors);
    const Member* const members = kept.data();
    const Index count = std::ssize(kept);
    const double unit = power_below(largest);
    const Workspace<double> update(2, count);
    const Workspace<double> mixes(count, count);
    std::fill(update[0], update[1], std::numeric_limits<double>::infinity());
    for (Index j = 0; j < count; ++j) {
        update[0][j] = values[members[j].row] / unit;
        update[1][j] = members[j].z * std::sqrt(std::abs(link) / unit);
    }
    diagonalize_update(update[0], update[1], count, mixes);
    for (Index k = 0; k < count; ++k) values[members[k].row] = update[0][k] * unit;

    // Most vectors are zero in one half, so each half has a product of its own.
    const Scratch<double> shares(count * count);
    const Scratch<double> before(count * half);
    const Scratch<double> after(count * half);
    for (const Index side : {0, 1}) {
        const Index width = side == 0 ? half : size - half;
        PoolVector<Index> terms;
        for (Index j = 0; j < count; ++j) {
            if (!members[j].reaches[side]) continue;
            std::copy_n(vectors[members[j].row] + side * half, width, &before[std::ssize(terms) * half]);
            terms.push_back(j);
        }
        for (Index k = 0; k < count; ++k)
            std::ranges::transform(terms, &shares[k * count], [&](Index j) { return mixes[k][j]; });
        gemm(Gemm<double>{
            count, width, std::ssize(terms), {shares.data(), count, 1}, {before.data(), half, 1}, after.data(), half});
        for (Index k = 0; k < count; ++k) std::copy_n(&after[k * half], width, vectors[members[k].row] + side * half);
    }
}

}  // namespace

void diagonalize(Tridiagonal t, Index size, Rows<double> vectors) {
    if (!vectors.data || size <= 2 * leaf_size) return iterate(t, size, vectors);
    const Index half = first_half(size);
    const double link = t.beside[half - 1];
    t.diagonal[half - 1] -= std::abs(link);
    t.diagonal[half] -= std::abs(link);
    diagonalize(t, half, vectors);
    diagonalize(t.from(half), size - half, vectors.from(half, half));
    join_halves(t.diagonal, size, half, link, vectors);
}

PoolVector<Index> sorted_order(const double* values, Index count, double direction) {
    PoolVector<Index> order(static_cast<std::size_t>(count));
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, [&](Index i) { return std::pair(direction * values[i], i); });
    return order;
}

}  // namespace spool::detail
