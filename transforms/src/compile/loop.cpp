#include "compile/loop.hpp"

#include <boost/container_hash/hash.hpp>
#include <set>
#include <spool/detail/fail.hpp>
#include <spool/detail/parallel.hpp>
#include <spool/detail/reduce.hpp>

namespace spool::detail {
namespace {

/// A tile's terms are summed from the second-level cache. Its rows are short enough for it to have several.
constexpr std::int64_t tile_elements = 16384, longest_row = 2048;
/// Rows are added up in the loop's own type, and only the tiles' sums in `double`.
constexpr std::int64_t most_summed_rows = 128;
/// How far from its start a stream is read. The distance is part of an instruction.
constexpr std::int64_t reach = 1 << 26;

using Streams = boost::container::small_vector<codegen::Stream, 64>;

Streams streams_of(const Loop& loop, std::size_t tile, void* const* arrays) {
    static std::array<double, tile_elements> nothing;  // It is never written, and so takes no memory.
    const auto bytes = static_cast<std::int64_t>(size_of(loop.dtype));
    Streams streams;
    for (const auto& [array, offset, row_stride] : std::span(loop.cursors).subspan(tile * loop.streams, loop.streams)) {
        void* const first = array == Loop::zeros ? static_cast<void*>(nothing.data())
                                                 : static_cast<std::byte*>(arrays[array]) + offset * bytes;
        streams.push_back({first, row_stride * bytes});
    }
    return streams;
}

void for_each_tile(const Loop& loop, const auto& body) {
    const std::int64_t count = std::ssize(loop.tiles),
                       work = loop.lanes.numel() * static_cast<std::int64_t>(loop.streams) / 2;
    parallel_for(count, count == 1 ? 1 : grain_for(work / count), [&](std::size_t tile, std::size_t end) {
        for (; tile < end; ++tile) body(tile);
    });
}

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
        if (known.strides == layout.strides && distance >= 0 && distance < reach)
            return {each->second, static_cast<std::uint32_t>(distance)};
    }
    const std::int64_t distance = lanes.empty() ? layout.offset % reach : 0;
    layout.offset -= distance;
    whole_streams_.emplace(parts[0].array, stream), streams_.push_back(std::move(parts));
    return {stream, static_cast<std::uint32_t>(distance)};
}

codegen::Id LoopBuilder::load(std::vector<Part> parts) {
    const bool is_shared = !lanes.empty() && parts[0].layout.shape == lanes && parts[0].layout.strides.back() == 0;
    return line.load(address_of(std::move(parts), inputs),
                     is_shared ? codegen::Code::load_shared : codegen::Code::load);
}

void LoopBuilder::store(const Made& value, ValueId array, std::int64_t offset) {
    Part part{array,
              Position::filled(lanes.rank(), 0),
              {lanes, broadcast_strides(value.kept, row_major_strides(value.kept), lanes), offset}};
    const bool sums = value.kept != lanes, adds_up = sums && value.kept.back() > 1;
    if (sums)
        sums_.push_back(
            {streams_.size(), std::ssize(value.cells), std::ssize(value.cells) * value.kept.numel(), adds_up});
    for (const codegen::Id id : value.cells) {
        const codegen::Address address = address_of({part}, outputs);
        stores_.push_back({address, adds_up ? plus(line, line.load(address), id) : id});
        if (sums) whole_streams_.erase(array);
        part.layout.offset += value.kept.numel();
    }
}

bool LoopBuilder::is_full() const {
    return lanes.empty() ? line.size() > 50000 : line.size() > 2000 || inputs.size() > 32;
}

Loop LoopBuilder::finish(CodeCache& cache) {
    Loop loop{dtype, lanes, streams_.size(), sums_};
    for (const ValueId id : outputs) places_[id] += std::ssize(inputs);
    std::size_t key = boost::hash_value(std::tuple(line.fingerprint(), static_cast<int>(dtype), lanes.empty()));
    for (const auto& [to, id] : stores_) boost::hash_combine(key, std::tuple(to.stream, to.offset, id));
    if (!cache[key]) cache[key] = codegen::MachineCode::of(line, stores_, {.dtype = dtype, .in_lanes = !lanes.empty()});
    if (!(loop.code = cache[key])) fail<MemoryError>("compile: the system gives no memory for generated code");

    // Between the edges of all parts lie boxes, in each of which a stream has one layout.
    const std::function<void(Position, Shape)> cut = [&](Position begin, Shape box) {
        const std::int64_t dim = box.rank();
        if (dim == lanes.rank()) return add_tiles(loop, begin, box);
        std::set<std::int64_t> edges{lanes[dim]};
        for (const Part& part : streams_ | std::views::join)
            edges.insert({part.begin[dim], part.begin[dim] + part.layout.shape[dim]});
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
        Part& part =
            here.emplace_back(found != parts.end() ? *found : Part{0, begin, {box, Strides::filled(box.rank(), 0)}});
        arrays.push_back(found != parts.end() ? places_.at(part.array) : Loop::zeros);
        for (std::int64_t dim = 0; dim < box.rank(); ++dim)
            part.layout.offset += (begin[dim] - part.begin[dim]) * part.layout.strides[dim];
    }
    // Dimensions join where all streams allow it. The last two are then a tile's rows and lanes.
    Shape sizes = box;
    for (std::int64_t dim = sizes.rank() - 2; dim >= 0; --dim) {
        const auto runs_on = [&](const Part& part) {
            return part.layout.strides[dim] == part.layout.strides[dim + 1] * sizes[dim + 1];
        };
        if (sizes[dim] > 1 && !std::ranges::all_of(here, runs_on)) continue;
        sizes[dim + 1] *= sizes[dim], sizes.erase(dim);
        for (Part& part : here) part.layout.strides.erase(dim);
    }
    while (sizes.rank() < 2) {
        sizes.insert(0, 1);
        for (Part& part : here) part.layout.strides.insert(0, 0);
    }
    const std::int64_t rows = sizes.end()[-2], length = sizes.back();
    const std::int64_t width = std::min(length, rows > 1 ? longest_row : tile_elements),
                       height = std::min({rows, tile_elements / width, sums_.empty() ? rows : most_summed_rows});
    Shape grid = sizes;
    grid.end()[-2] = ceil_div(rows, height), grid.back() = ceil_div(length, width);
    std::vector<std::vector<std::int64_t>> offsets;
    for (const Part& part : here) {
        Strides steps = part.layout.strides;
        steps.end()[-2] *= height, steps.back() *= width;
        offsets.push_back(offsets_in({grid, steps, part.layout.offset}));
    }
    for (std::int64_t tile = 0; tile < grid.numel(); ++tile) {
        loop.tiles.emplace_back(std::min(height, rows - tile / grid.back() % grid.end()[-2] * height),
                                std::min(width, length - tile % grid.back() * width));
        for (std::size_t k = 0; k < here.size(); ++k)
            loop.cursors.push_back({arrays[k], offsets[k][tile], here[k].layout.strides.end()[-2]});
    }
}

void Loop::operator()(void* const* arrays) const {
    if (!sums.empty()) return visit_float(dtype, [&]<class T>(T) { run_with_sums<T>(arrays); });
    if (!lanes.empty())
        return for_each_tile(*this, [&](std::size_t i) {
            code->run(streams_of(*this, i, arrays).data(), tiles[i].rows, tiles[i].lanes);
        });
    if (!code->run(streams_of(*this, 0, arrays).data()))
        fail("a small matrix is nearly singular, which only its kernel handles");
}

/// Each tile has a share of each sum, of [cells, rows, lanes] with 1 for what is summed. Those are added in order.
template <class T>
void Loop::run_with_sums(void* const* arrays) const {
    const auto cursor_of = [&](const Sum& sum, std::size_t tile) { return cursors[tile * streams + sum.first_stream]; };
    const auto share_of = [&](const Sum& sum, std::size_t tile) {
        return Tile{cursor_of(sum, tile).row_stride != 0 ? tiles[tile].rows : 1,
                    sum.keeps_lanes ? tiles[tile].lanes : 1};
    };
    boost::container::small_vector<std::int64_t, 16> starts{0};
    for (std::size_t tile = 0; tile < tiles.size(); ++tile) {
        for (const Sum& sum : sums)
            starts.push_back(starts.back() + sum.cells * share_of(sum, tile).rows * share_of(sum, tile).lanes);
    }
    const Scratch<T> shares(starts.back());
    const auto share_at = [&](std::size_t s, std::size_t tile) {
        return tiles.size() == 1 ? static_cast<T*>(arrays[cursor_of(sums[s], 0).array])
                                 : &shares[starts[tile * sums.size() + s]];
    };
    for_each_tile(*this, [&](std::size_t tile) {
        const auto [rows, length] = tiles[tile];
        Streams here = streams_of(*this, tile, arrays);
        const Scratch<T> terms(rows * length * static_cast<std::int64_t>(streams - sums[0].first_stream));
        const auto terms_of = [&](const Sum& sum) {
            return &terms[(sum.first_stream - sums[0].first_stream) * tiles[tile].rows * tiles[tile].lanes];
        };
        for (std::size_t s = 0; s < sums.size(); ++s) {
            const std::int64_t height = sums[s].keeps_lanes ? share_of(sums[s], tile).rows : rows;
            T* const first = sums[s].keeps_lanes ? share_at(s, tile) : terms_of(sums[s]);
            if (sums[s].keeps_lanes) std::fill_n(first, sums[s].cells * height * length, 0);
            for (std::int64_t cell = 0; cell < sums[s].cells; ++cell)
                here[sums[s].first_stream + cell] = {first + cell * height * length,
                                                     height > 1 ? length * std::int64_t{sizeof(T)} : 0};
        }
        code->run(here.data(), rows, length);
        for (std::size_t s = 0; s < sums.size(); ++s) {
            const std::int64_t height = share_of(sums[s], tile).rows;
            if (!sums[s].keeps_lanes)
                sum_rows(terms_of(sums[s]), sums[s].cells * height, rows / height * length, share_at(s, tile));
        }
    });
    for (std::size_t s = 0; s < sums.size() && tiles.size() > 1; ++s) {
        PoolVector<double> total(sums[s].numel);
        for (std::size_t tile = 0; tile < tiles.size(); ++tile) {
            const auto [rows, length] = share_of(sums[s], tile);
            const Cursor at = cursor_of(sums[s], tile);
            const T* from = share_at(s, tile);
            for (std::int64_t start = at.offset; start < sums[s].numel; start += sums[s].numel / sums[s].cells) {
                for (std::int64_t row = 0; row < rows; ++row, from += length)
                    std::transform(from, from + length, &total[start + row * at.row_stride],
                                   &total[start + row * at.row_stride], std::plus());
            }
        }
        std::ranges::copy(total, static_cast<T*>(arrays[cursor_of(sums[s], 0).array]));
    }
}

}  // namespace spool::detail
