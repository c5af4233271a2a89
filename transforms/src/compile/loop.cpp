#include "compile/loop.hpp"

#include <boost/container_hash/hash.hpp>
#include <set>
#include <spool/detail/fail.hpp>
#include <spool/detail/parallel.hpp>
#include <spool/detail/reduce.hpp>
#include <spool/factories.hpp>

namespace spool::detail {
namespace {

/// A tile's terms are summed from the second-level cache. Its rows are short enough for it to have several.
constexpr std::int64_t tile_elements = 16384, longest_row = 2048;
/// How far from its start a stream is read. The distance is part of an instruction.
constexpr std::int64_t reach = 1 << 26;

}  // namespace

codegen::Address LoopBuilder::address_of(std::vector<Part> parts, std::vector<ValueId>& arrays) {
    for (const Part& part : parts) {
        if (places_.try_emplace(part.array, arrays.size()).second) arrays.push_back(part.array);
    }
    const auto stream = static_cast<std::uint32_t>(streams_.size());
    Layout& layout = parts[0].layout;
    if (layout.shape != lanes) return streams_.push_back(std::move(parts)), codegen::Address{stream};
    for (auto [each, end] = whole_streams_.equal_range(parts[0].array); each != end; ++each) {
        const Layout& known = streams_[each->second][0].layout;
        const std::int64_t distance = layout.offset - known.offset;
        if (known.strides == layout.strides && distance >= 0 && distance < reach) return {each->second, static_cast<std::uint32_t>(distance)};
    }
    const std::int64_t distance = lanes.empty() ? layout.offset % reach : 0;
    layout.offset -= distance;
    whole_streams_.emplace(parts[0].array, stream), streams_.push_back(std::move(parts));
    return {stream, static_cast<std::uint32_t>(distance)};
}

codegen::Id LoopBuilder::load(std::vector<Part> parts) {
    const bool is_shared = !lanes.empty() && parts[0].layout.shape == lanes && parts[0].layout.strides.back() == 0;
    return line.load(address_of(std::move(parts), inputs), is_shared ? codegen::Code::load_shared : codegen::Code::load);
}

void LoopBuilder::store(const Made& value, ValueId array, std::int64_t offset) {
    Part part{array, Position::filled(lanes.rank(), 0), {lanes, broadcast_strides(value.kept, row_major_strides(value.kept), lanes), offset}};
    if (value.kept != lanes) sums_.push_back({outputs.size(), streams_.size(), std::ssize(value.cells), value.kept.back() > 1});
    for (const codegen::Id id : value.cells) {
        stores_.push_back({address_of({part}, outputs), id});
        if (value.kept != lanes) whole_streams_.erase(array);
        part.layout.offset += value.kept.numel();
    }
}

bool LoopBuilder::is_full() const { return lanes.empty() ? line.size() > 50000 : line.size() > 2000 || inputs.size() > 32; }

Loop LoopBuilder::finish(CodeCache& cache, const std::function<Shape(ValueId)>& shape_of) {
    Loop loop{.dtype = dtype, .lanes = lanes, .sums = sums_};
    for (const ValueId id : outputs) loop.outputs.push_back(shape_of(id)), places_[id] += std::ssize(inputs);
    std::size_t key = boost::hash_value(std::tuple(line.fingerprint(), static_cast<int>(dtype), lanes.empty()));
    for (const auto& [to, id] : stores_) boost::hash_combine(key, std::tuple(to.stream, to.offset, id));
    if (!cache[key]) cache[key] = codegen::MachineCode::of(line, stores_, {.dtype = dtype, .in_lanes = !lanes.empty()});
    if (!(loop.code = cache[key])) fail<MemoryError>("compile: the system gives no memory for generated code");

    // Between the edges of all parts lie boxes, in each of which a stream has one layout.
    const std::function<void(Position, Shape)> cut = [&](Position begin, Shape box) {
        const std::int64_t dim = box.rank();
        if (dim == lanes.rank()) return add_tiles(loop, begin, box);
        std::set<std::int64_t> edges{lanes[dim]};
        for (const Part& part : streams_ | std::views::join) edges.insert({part.begin[dim], part.begin[dim] + part.layout.shape[dim]});
        begin.push_back(0), box.push_back(0);
        for (const std::int64_t edge : edges) {
            if ((box[dim] = edge - begin[dim]) > 0) cut(begin, box);
            begin[dim] = edge;
        }
    };
    cut({}, {});
    return loop;
}

void LoopBuilder::add_tiles(Loop& loop, const Position& begin, const Shape& box) const {
    const auto holds_box = [&](const Part& part) {
        for (std::int64_t dim = 0; dim < box.rank(); ++dim) {
            if (begin[dim] < part.begin[dim] || begin[dim] >= part.begin[dim] + part.layout.shape[dim]) return false;
        }
        return true;
    };
    std::vector<Part> here;  // With the arrays' places, and each layout from the box's first element on.
    std::vector<std::int64_t> arrays;
    for (const std::vector<Part>& parts : streams_) {
        const auto found = std::ranges::find_if(parts, holds_box);
        Part& part = here.emplace_back(found != parts.end() ? *found : Part{0, begin, {box, Strides::filled(box.rank(), 0)}});
        arrays.push_back(found != parts.end() ? places_.at(part.array) : Loop::zeros);
        for (std::int64_t dim = 0; dim < box.rank(); ++dim) part.layout.offset += (begin[dim] - part.begin[dim]) * part.layout.strides[dim];
    }
    // Dimensions join where all streams allow it. The last two are then a tile's rows and lanes.
    Shape sizes = box;
    for (std::int64_t dim = sizes.rank() - 2; dim >= 0; --dim) {
        const auto runs_on = [&](const Part& part) { return part.layout.strides[dim] == part.layout.strides[dim + 1] * sizes[dim + 1]; };
        if (sizes[dim] > 1 && !std::ranges::all_of(here, runs_on)) continue;
        sizes[dim + 1] *= sizes[dim], sizes.erase(dim);
        for (Part& part : here) part.layout.strides.erase(dim);
    }
    while (sizes.rank() < 2) {
        sizes.insert(0, 1);
        for (Part& part : here) part.layout.strides.insert(0, 0);
    }
    const std::int64_t rows = sizes.end()[-2], length = sizes.back();
    const std::int64_t width = std::min(length, rows > 1 ? longest_row : tile_elements), height = std::min(rows, tile_elements / width);
    Shape grid = sizes;
    grid.end()[-2] = ceil_div(rows, height), grid.back() = ceil_div(length, width);
    std::vector<std::vector<std::int64_t>> offsets;
    for (const Part& part : here) {
        Strides steps = part.layout.strides;
        steps.end()[-2] *= height, steps.back() *= width;
        offsets.push_back(offsets_in({grid, steps, part.layout.offset}));
    }
    for (std::int64_t tile = 0; tile < grid.numel(); ++tile) {
        loop.tiles.emplace_back(std::min(height, rows - tile / grid.back() % grid.end()[-2] * height), std::min(width, length - tile % grid.back() * width));
        for (std::size_t k = 0; k < here.size(); ++k) loop.cursors.push_back({arrays[k], offsets[k][tile], here[k].layout.strides.end()[-2]});
    }
}

Tensors Loop::run(std::span<const void* const> inputs) const {
    static std::array<double, tile_elements> nothing;  // It is never written, and so takes no memory.
    const auto bytes = static_cast<std::int64_t>(size_of(dtype));
    const std::size_t count = cursors.size() / tiles.size();
    boost::container::small_vector<const void*, 64> arrays(inputs.begin(), inputs.end());
    Tensors results;
    results.reserve(outputs.size());
    for (const Shape& shape : outputs) arrays.push_back(raw<void>(results.emplace_back(allocate(shape, dtype))));
    PoolVector<Tensor> shares(tiles.size() * sums.size());
    const auto shares_of = [&](const Sum& sum, std::size_t tile) {
        const Cursor& at = cursors[tile * count + sum.first_stream];
        return Layout{{sum.cells, at.row_stride != 0 ? tiles[tile].first : 1, sum.keeps_lanes ? tiles[tile].second : 1},
                      {outputs[sum.output].numel() / sum.cells, at.row_stride, 1}, at.offset};
    };
    parallel_for(std::ssize(tiles), grain_for(lanes.numel() * std::ssize(arrays) / 2 / std::ssize(tiles)), [&](std::size_t tile, std::size_t end) {
        boost::container::small_vector<codegen::Stream, 64> streams(count);
        for (; tile < end; ++tile) {
            const auto [rows, length] = tiles[tile];
            for (std::size_t k = 0; k < count; ++k) {
                const auto [array, offset, row_stride] = cursors[tile * count + k];
                streams[k] = {array == zeros ? static_cast<const void*>(nothing.data()) : static_cast<const std::byte*>(arrays[array]) + offset * bytes, row_stride * bytes};
            }
            Tensor* const terms = shares.data() + tile * sums.size();
            for (std::size_t s = 0; s < sums.size(); ++s) {
                terms[s] = allocate({sums[s].cells, rows, length}, dtype);
                for (std::int64_t cell = 0; cell < sums[s].cells; ++cell)
                    streams[sums[s].first_stream + cell] = {raw<std::byte>(terms[s]) + cell * rows * length * bytes, length * bytes};
            }
            if (lanes.empty() && !code->run(streams.data())) fail("a small matrix is nearly singular, which only its kernel handles");
            if (!lanes.empty()) code->run(streams.data(), rows, length);
            for (std::size_t s = 0; s < sums.size(); ++s) terms[s] = sum_values(terms[s], shares_of(sums[s], tile).shape);
        }
    });
    for (std::size_t s = 0; s < sums.size(); ++s) {
        Tensor total = tiles.size() == 1 ? shares[s] : spool::zeros(outputs[sums[s].output], DType::f64);
        for (std::size_t tile = 0; tiles.size() > 1 && tile < tiles.size(); ++tile)
            add_into(view(total, shares_of(sums[s], tile)), shares[tile * sums.size() + s].to(DType::f64));
        results[sums[s].output] = view(total.to(dtype), Layout::dense(outputs[sums[s].output]));
    }
    return results;
}

}  // namespace spool::detail
