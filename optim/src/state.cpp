#include <spool/detail/fail.hpp>
#include <spool/detail/state.hpp>
#include <spool/factories.hpp>
#include <spool/parameter.hpp>

namespace spool::detail {

Tensor text_tensor(std::string_view text) {
    return tensor(std::span(reinterpret_cast<const std::uint8_t*>(text.data()), text.size()));
}

std::string text_of(const Tensor& bytes) {
    const auto values = bytes.to_vector<std::uint8_t>();
    return {values.begin(), values.end()};
}

void StateReader::require_kind() const {
    const std::string kind = text_of(tensor("kind"));
    if (kind != owner_) fail(owner_, ": the state to load is that of ", kind);
}

const Tensor& StateReader::tensor(const std::string& name) const {
    if (!state_.contains(name)) fail(owner_, ": the state to load has no entry \"", name, "\"");
    return state_.at(name);
}

Tensor StateReader::tensor_like(const std::string& name, const Tensor& like) const {
    const Tensor& value = tensor(name);
    if (value.shape() != like.shape()) {
        fail<ShapeError>(owner_, ": the entry \"", name, "\" is ", value.shape(), " but must be ", like.shape());
    }
    require_in_range(text(owner_, ": the entry \"", name, '"'), value, like.dtype());
    return value.detach().to(like.dtype());
}

const Tensor& StateReader::number(const std::string& name) const {
    const Tensor& value = tensor(name);
    if (value.numel() != 1) fail<ShapeError>(owner_, ": the entry \"", name, "\" is ", value.shape(), ", not a number");
    return value;
}

double StateReader::real(const std::string& name) const { return number(name).item(); }

std::int64_t StateReader::count(const std::string& name) const {
    const auto value = number(name).item<std::int64_t>();
    if (value < 0 || value > std::int64_t{1} << 62) fail(owner_, ": the entry \"", name, "\" is no count: ", value);
    return value;
}

}  // namespace spool::detail
