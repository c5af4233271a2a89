#include <spool/nn/containers.hpp>
#include <spool/nn/copy.hpp>

#include "tree.hpp"

namespace spool {

std::size_t detail::checked_position(const nn::Module& list, std::int64_t position, std::size_t size) {
    const auto count = static_cast<std::int64_t>(size);
    if (position < -count || position >= count) fail(list.kind(), ": there is no position ", position, " among ", size);
    return static_cast<std::size_t>(position < 0 ? position + count : position);
}

namespace nn {

Sequential::Sequential() {
    detail::ModuleAccess::rebuild(*this) = [](const Module& original) {
        auto blank = std::make_unique<Sequential>();
        for (const auto& layer : static_cast<const Sequential&>(original).layers_) {
            blank->push_back(std::unique_ptr<Layer>(static_cast<Layer*>(detail::rebuild(*layer).release())));
        }
        return blank;
    };
}

Layer& Sequential::push_back(std::unique_ptr<Layer> layer) {
    if (!layer) detail::fail("Sequential: the layer is null");
    ++detail::ModuleAccess::switches(*this)->changes;
    return *layers_.emplace_back(std::move(layer));
}

std::unique_ptr<Layer> Sequential::pop_back() {
    std::unique_ptr<Layer> last = std::move(layers_[detail::checked_position(*this, -1, size())]);
    layers_.pop_back();
    ++detail::ModuleAccess::switches(*this)->changes;
    return last;
}

Layer& Sequential::operator[](std::int64_t position) {
    return *layers_[detail::checked_position(*this, position, size())];
}

void Sequential::members(Members& add) {
    for (std::size_t i = 0; i < size(); ++i) add(std::to_string(i), *layers_[i]);
}

Tensor Sequential::forward(const Tensor& x) {
    Tensor y = layers_.empty() ? detail::alias(x) : x;
    for (std::size_t i = 0; i < layers_.size(); ++i) {
        try {
            y = (*layers_[i])(y);
        } catch (const ShapeError& error) {
            if (typeid(error) != typeid(ShapeError)) throw;  // A user's own kind keeps its type.
            detail::fail<ShapeError>(error.what(), "; in layer ", i, " of a Sequential");
        }
    }
    return y;
}

Lambda::Lambda(std::function<Tensor(const Tensor&)> function) : function_(std::move(function)) {
    built_from<Lambda>(function_);
}

}  // namespace nn
}  // namespace spool
