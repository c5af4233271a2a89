#include "compile/loop.hpp"

#include <boost/container_hash/hash.hpp>
#include <set>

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
    if (layout.shape != lanes) {
        streams_.push_back(std::move(parts));
        return codegen::Address{stream};
    }
    for (auto [each, end] = whole_streams_.equal_range(parts[0].array); each != end; ++each) {
        const Layout& known = streams_[each->second][0].layout;
        const std::int64_t distance = layout.offset - known.offset;
        if (known.strides == layout.strides && distance >= 0 && distance < reach)
            return {each->second, static_cast<std::uint32_t>(distance)};
    }
    const std::int64_t distance = lanes.empty() ? layout.offset % reach : 0;
    layout.offset -= distance;
    whole_streams_.emplace(parts[0].array, stream);
    streams_.push_back(std::move(parts));
    return {stream, static_cast<std::uint32_t>(distance)};
}

codegen::Id LoopBuilder::load(std::vector<Part> parts) {
    const bool is_shared = !lanes.empty() && parts[0].layout.shape == lanes && parts[0].layout.strides.back() == 0;
    spreads_numbers |= is_shared && std::ranges::max(parts[0].layout.strides) > 0;
    return line.load(address_of(std::move(parts), inputs),
                     is_shared ? codegen::Code::load_shared : codegen::Code::load);
}

void LoopBuilder::store(const Made& value, ValueId array, std::int64_t offset) {
    Part part{array,
              Position::filled(lanes.rank(), 0),
              {lanes, broadcast_strides(value.kept, row_major_strides(value.kept), lanes), offset}};
    if (value.kept != lanes) {
        const auto cells = std::ssize(value.cells);
        sums_.push_back({address_of({part}, outputs).stream, cells, cells * value.kept.numel(), value.kept.back() > 1});
        return summed_.push_back(value.cells);
    }
    for (const codegen::Id id : value.cells) {
        stores_.push_back({address_of({part}, outputs), id});
        part.layout.offset += lanes.numel();
    }
}

std::vector<ValueId> LoopBuilder::spendable() const {
    if (lanes.empty() || stores_.empty() || streams_[stores_[0].to.stream][0].array != outputs[0]) return {};
    std::set<ValueId> barred;
    for (codegen::Id id = 1; id < line.size(); ++id) {
        for (const codegen::Id read : {id, line[id].in[0], line[id].in[1], line[id].in[2], line[id].in[3]}) {
            if (line[read].code != codegen::Code::load && line[read].code != codegen::Code::load_shared) continue;
            const auto [stream, offset] = std::bit_cast<codegen::Address>(line[read].detail);
            for (const auto& [array, begin, layout] : streams_[stream]) {
                if (id > stores_[0].value || layout.shape != lanes || !layout.is_contiguous() ||
                    layout.offset + offset != 0)
                    barred.insert(array);
            }
        }
    }
    std::vector<ValueId> spent = inputs;
    std::erase_if(spent, [&](ValueId id) { return barred.contains(id); });
    return spent;
}

bool LoopBuilder::is_full() const {
    return lanes.empty() ? line.size() > 50000 : line.size() > 2000 || inputs.size() > 32;
}

Loop LoopBuilder::finish(CodeCache& cache) {
    Loop loop{dtype, lanes, streams_.size(), sums_};
    for (const ValueId id : outputs) places_[id] += std::ssize(inputs);
    // Between the edges of all parts lie boxes, in each of which a stream has one layout.
    const std::function<void(Position, Shape)> cut = [&](Position begin, Shape box) {
        const std::int64_t dim = box.rank();
        if (dim == lanes.rank()) return add_tiles(loop, begin, box);
        std::set<std::int64_t> edges{lanes[dim]};
        for (const Part& part : streams_ | std::views::join)
            edges.insert({part.begin[dim], part.begin[dim] + part.layout.shape[dim]});
        begin.push_back(0);
        box.push_back(0);
        for (const std::int64_t edge : edges) {
            if ((box[dim] = edge - begin[dim]) > 0) cut(begin, box);
            begin[dim] = edge;
        }
    };
    cut({}, {});

    for (auto cells = summed_.begin(); Loop::Sum & sum : loop.sums) {
        for (std::size_t tile = 0; tile < loop.tiles.size(); ++tile) {
            const auto [rows, length] = loop.share_of(sum, tile);
            // Whole vectors, so that no load waits for the masked store of a neighbour.
            sum.share_pitch = std::max(sum.share_pitch, ceil_div(rows * length, 16) * 16);
            sum.pitch =
                sum.keeps_lanes ? sum.share_pitch : std::max(sum.pitch, loop.tiles[tile].rows * loop.tiles[tile].lanes);
        }
        for (codegen::Address address{sum.stream}; const codegen::Id id : *cells++) {
            stores_.push_back({address, sum.keeps_lanes ? plus(line, line.load(address), id) : id});
            address.offset += static_cast<std::uint32_t>(sum.pitch);
        }
    }
    std::size_t key = boost::hash_value(std::tuple(line.fingerprint(), static_cast<int>(dtype), lanes.empty()));
    for (const auto& [to, id] : stores_) boost::hash_combine(key, std::tuple(to.stream, to.offset, id));
    if (!cache[key]) cache[key] = codegen::MachineCode::of(line, stores_, {.dtype = dtype, .in_lanes = !lanes.empty()});
    if (!(loop.code = cache[key])) fail<MemoryError>("compile: the system gives no memory for generated code");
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
        sizes[dim + 1] *= sizes[dim];
        sizes.erase(dim);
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
    grid.end()[-2] = ceil_div(rows, height);
    grid.back() = ceil_div(length, width);
    std::vector<std::vector<std::int64_t>> offsets;
    for (const Part& part : here) {
        Strides steps = part.layout.strides;
        steps.end()[-2] *= height;
        steps.back() *= width;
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

Loop::Tile Loop::share_of(const Sum& sum, std::size_t tile) const {
    return {cursors[tile * streams + sum.stream].row_stride != 0 ? tiles[tile].rows : 1,
            sum.keeps_lanes ? tiles[tile].lanes : 1};
}

template <class T>
void Loop::run_with_sums(void* const* arrays) const {
    std::int64_t per_tile = 0, term_count = 0;
    for (const Sum& sum : sums) {
        per_tile += sum.cells * sum.share_pitch;
        term_count += sum.keeps_lanes ? 0 : sum.cells * sum.pitch;
    }
    const Scratch<T> shares(per_tile * std::ssize(tiles));
    for_each_tile(*this, [&](std::size_t tile) {
        const auto [rows, length] = tiles[tile];
        const Scratch<T> all_terms(term_count);
        Streams here = streams_of(*this, tile, arrays);
        T *share = shares.data() + tile * per_tile, *terms = all_terms.data();
        std::fill_n(share, per_tile, 0);
        for (const Sum& sum : sums) {
            const bool has_rows = !sum.keeps_lanes || share_of(sum, tile).rows > 1;
            here[sum.stream] = {sum.keeps_lanes ? share : std::exchange(terms, terms + sum.cells * sum.pitch),
                                has_rows ? length * std::int64_t{sizeof(T)} : 0};
            share += sum.cells * sum.share_pitch;
        }
        code->run(here.data(), rows, length);
        share -= per_tile;
        terms = all_terms.data();
        for (const Sum& sum : sums) {
            const std::int64_t height = share_of(sum, tile).rows;
            for (std::int64_t cell = 0; cell < sum.cells; ++cell, share += sum.share_pitch) {
                if (!sum.keeps_lanes)
                    sum_rows(std::exchange(terms, terms + sum.pitch), height, rows / height * length, share);
            }
        }
    });
    for (const T* first = shares.data(); const Sum& sum : sums) {
        const Scratch<double> total(sum.numel);
        std::fill_n(total.data(), sum.numel, 0);
        for (std::size_t tile = 0; tile < tiles.size(); ++tile) {
            const auto [rows, length] = share_of(sum, tile);
            const Cursor at = cursors[tile * streams + sum.stream];
            for (std::int64_t cell = 0, plane = sum.numel / sum.cells; cell < sum.cells; ++cell) {
                const T* const from = first + tile * per_tile + cell * sum.share_pitch;
                double* const to = &total[at.offset + cell * plane];
                for (std::int64_t row = 0; row < rows; ++row) {
                    for (std::int64_t lane = 0; lane < length; ++lane)
                        to[row * at.row_stride + lane] += from[row * length + lane];
                }
            }
        }
        std::copy_n(total.data(), sum.numel, static_cast<T*>(arrays[cursors[sum.stream].array]));
        first += sum.cells * sum.share_pitch;
    }
}

}  // namespace spool::detail
