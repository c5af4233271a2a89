#include <charconv>
#include <spool/nn/layer_path.hpp>
#include <tuple>

#include "tree.hpp"

namespace spool::nn {
namespace {

bool is_position(std::string_view name) {
    return name.find_first_not_of("0123456789") == std::string_view::npos && (name.size() == 1 || name[0] != '0');
}

std::strong_ordering compare_names(const std::string& a, const std::string& b) {
    // Without leading zeros, the longer number is the greater one.
    const auto rank = [](const std::string& name) { return is_position(name) ? name.size() : std::string::npos; };
    return std::forward_as_tuple(rank(a), a) <=> std::forward_as_tuple(rank(b), b);
}

}  // namespace

LayerPath LayerPath::parse(std::string_view text) {
    if (text.starts_with('.') || text.ends_with('.') || text.find("..") != std::string_view::npos) {
        detail::fail("LayerPath: \"", text, "\" has an empty name");
    }
    LayerPath path;
    path.text_ = text;
    return path;
}

LayerPath LayerPath::child(std::string_view name) const {
    detail::check_name("LayerPath", name);
    return parse(detail::joined_path(text_, name));
}

LayerPath LayerPath::parent() const {
    if (empty()) detail::fail("LayerPath: the whole model has no parent");
    const std::size_t dot = text_.rfind('.');
    return dot == std::string::npos ? LayerPath() : parse(text_.substr(0, dot));
}

std::optional<std::size_t> LayerPath::position() const {
    const std::string_view first = std::string_view(text_).substr(0, text_.find('.'));
    if (first.empty() || !is_position(first)) return std::nullopt;
    std::size_t position = 0;
    if (std::from_chars(first.begin(), first.end(), position).ec != std::errc()) return std::nullopt;
    return position;
}

std::vector<std::string> LayerPath::names() const {
    std::vector<std::string> names;
    for (std::size_t start = 0; start < text_.size(); start += names.back().size() + 1) {
        names.push_back(text_.substr(start, text_.find('.', start) - start));
    }
    return names;
}

bool LayerPath::starts_with(const LayerPath& prefix) const { return detail::lies_under(text_, prefix.text_); }

std::strong_ordering operator<=>(const LayerPath& a, const LayerPath& b) {
    const auto left = a.names();
    const auto right = b.names();
    return std::lexicographical_compare_three_way(left.begin(), left.end(), right.begin(), right.end(), compare_names);
}

std::ostream& operator<<(std::ostream& out, const LayerPath& path) { return out << path.to_string(); }

}  // namespace spool::nn
