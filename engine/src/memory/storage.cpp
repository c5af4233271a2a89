#include <spool/detail/pool.hpp>
#include <spool/detail/strided.hpp>
#include <spool/detail/watcher.hpp>

namespace spool::detail {
namespace {

constexpr std::size_t header_bytes = (sizeof(Array) + block_alignment - 1) / block_alignment * block_alignment;

static_assert(sizeof(Array) + sizeof(double) <= header_bytes, "a scalar must fit into the header's padding");

/// A row-major array with room for `element_bytes` for each element after its header.
[[gnu::always_inline]] inline Ref<Array> new_array(const Shape& shape, DType dtype, std::size_t element_bytes) {
    const std::int64_t numel = shape.empty() ? 1 : shape.numel();
    const std::size_t data_bytes = static_cast<std::size_t>(numel) * element_bytes;
    // A scalar fits into the header's padding.
    const std::size_t data_offset = data_bytes <= header_bytes - sizeof(Array) ? sizeof(Array) : header_bytes;
    const std::size_t block_bytes = data_offset + data_bytes;
    void* const block = pool_allocate(block_bytes);
    Ref<Array> array;
    try {
        array = Ref<Array>(new (block) Array(shape, dtype));
    } catch (...) {
        pool_free(block, block_bytes);
        throw;
    }
    array->numel = numel;
    array->holds_elements = data_bytes > 0;
    array->data = static_cast<std::byte*>(block) + data_offset;
    tell_watchers(&Watcher::on_new_array, *array);
    return array;
}

bool is_row_major(const Shape& shape, const Strides& strides) {
    std::int64_t step = 1;
    for (std::int64_t dim = shape.rank() - 1; dim >= 0; --dim) {
        if (shape[dim] != 1 && strides[dim] != step) return false;
        step *= shape[dim];
    }
    return true;
}

}  // namespace

bool Layout::is_contiguous() const { return is_row_major(shape, strides); }

[[gnu::flatten, gnu::noinline]] static void destroy_array(Array* array) noexcept {
    const std::size_t bytes =
        array->holds_elements
            ? static_cast<std::size_t>(static_cast<std::byte*>(array->data) - reinterpret_cast<std::byte*>(array)) +
                  static_cast<std::size_t>(array->numel) * size_of(array->dtype)
            : sizeof(Array);
    array->~Array();
    pool_free(array, bytes);
}

template <>
void release<Array>(Counted* object) noexcept {
    if (object->refs.drop()) destroy_array(static_cast<Array*>(object));
}

[[gnu::flatten, gnu::noinline]] Tensor allocate(const Shape& shape, DType dtype) {
    Ref<Array> array = new_array(shape, dtype, size_of(dtype));
    if (!shape.empty()) array->strides = row_major_strides(shape);
    return TensorAccess::wrap(std::move(array));
}

Tensor adopt(void* data, const Shape& shape, DType dtype, std::shared_ptr<void> owner) {
    Ref<Array> array = new_array(shape, dtype, 0);
    array->strides = row_major_strides(shape);
    if (array->numel > 0) array->data = data;
    array->external = std::move(owner);
    return TensorAccess::wrap(std::move(array));
}

Tensor view(const Tensor& x, const Shape& shape, const Strides& strides, std::int64_t offset) {
    const Array& source = TensorAccess::array(x);
    Ref<Array> array = new_array(shape, source.dtype, 0);
    const bool empty = array->numel == 0;
    array->strides = strides;
    array->contiguous = empty || is_row_major(shape, strides);
    const auto element_bytes = static_cast<std::int64_t>(size_of(source.dtype));
    array->data = static_cast<std::byte*>(elements_of(source)) + (empty ? 0 : offset * element_bytes);
    array->base = source.base ? source.base : TensorAccess::array_ref(x);
    return TensorAccess::wrap(std::move(array));
}

Tensor copy_of(const Tensor& x) {
    Tensor result = allocate(x.shape(), x.dtype());
    copy_into(result, x);
    return result;
}

Tensor packed(const Tensor& x) { return x.is_contiguous() ? x.detach() : copy_of(x); }

void make_exclusive(Tensor& x) {
    if (is_exclusive(x)) return;
    Tensor copy = copy_of(x);
    TensorAccess::array_ref(x) = std::move(TensorAccess::array_ref(copy));
    count_copy_on_write();
}

}  // namespace spool::detail
