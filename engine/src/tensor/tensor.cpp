#include <spool/detail/bfloat16.hpp>
#include <spool/detail/rewriting.hpp>

#include "common.hpp"

namespace spool {

using detail::fail;

namespace {

std::int64_t offset_of(std::string_view action, const Position& position, const Shape& shape, const Strides& strides) {
    if (position.rank() != shape.rank()) fail<ShapeError>(action, ": ", position, " is no position in ", shape);
    std::int64_t offset = 0;
    for (std::int64_t dim = 0; dim < shape.rank(); ++dim) {
        offset += detail::wrap_index(action, position[dim], dim, shape) * strides[dim];
    }
    return offset;
}

Scalar read(const Tensor& x, std::int64_t offset) {
    const void* const elements = detail::elements_of(detail::TensorAccess::array(x), detail::Access::one_element);
    if (x.dtype() == DType::bf16) return static_cast<float>(static_cast<const detail::BFloat16*>(elements)[offset]);
    return detail::visit(x.dtype(), [&]<class T>(T) { return Scalar(static_cast<const T*>(elements)[offset]); });
}

}  // namespace

void detail::fail_undefined() { fail("this tensor is undefined: it was never given a value, or was moved from"); }

void detail::fail_on_bf16() { fail("this cannot be done in bf16; convert with to(DType::f32) first"); }

std::int64_t Tensor::size(std::int64_t dim) const {
    if (shape().empty()) fail<ShapeError>("size: a scalar has no dimension ", dim);
    return shape()[detail::wrap_dim("size", dim, shape())];
}

Scalar Tensor::only_element() const {
    if (numel() != 1) fail<ShapeError>("item: needs exactly one element, not ", shape());
    return read(*this, 0);
}

Scalar Tensor::element(const Position& position) const {
    return read(*this, offset_of("at", position, shape(), strides()));
}

Tensor Tensor::packed_as(DType dtype) const { return contiguous(cast(detach(), dtype)); }

const void* Tensor::readable(DType wanted) const {
    if (wanted != dtype()) fail("data: the tensor holds ", dtype(), ", not ", wanted);
    if (!is_contiguous()) {
        fail<ShapeError>("data: the tensor is a strided view, ", shape(), " with strides ", strides(),
                         "; use contiguous() or to_vector()");
    }
    return detail::elements_of(array(), detail::Access::all_elements);
}

void* Tensor::writable(DType wanted) {
    if (wanted != dtype()) fail("mutable_data: the tensor holds ", dtype(), ", not ", wanted);
    if (!is_leaf()) {
        fail<GraphError>("cannot write to a tensor that comes from ", grad_fn().name(),
                         ": its gradient would be wrong; detach() it first");
    }
    detail::elements_of(array(), detail::Access::all_elements);
    array_ = detail::value_for_partial_write(*this, 1).array_;
    return array().data;
}

void Tensor::set(const Position& position, Scalar value) & {
    const std::int64_t offset = offset_of("set", position, shape(), detail::row_major_strides(shape()));
    if (dtype() == DType::bf16) {
        static_cast<detail::BFloat16*>(writable(dtype()))[offset] = detail::BFloat16(value.as<float>());
        return;
    }
    detail::visit(dtype(), [&]<class T>(T) { static_cast<T*>(writable(dtype()))[offset] = value.as<T>(); });
}

Tensor Tensor::to(DType dtype) const { return cast(*this, dtype); }

}  // namespace spool
