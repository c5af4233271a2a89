// Where a layer or a weight stands in a module tree: `2.forward.cell`.
#pragma once

#include <compare>
#include <cstddef>
#include <functional>
#include <iosfwd>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace spool::nn {

/// A list of names, none of them empty or with a dot. A position has one spelling, so `00` and `+0` are plain names.
class LayerPath {
public:
    /// The path of the whole model, whose text is empty.
    LayerPath() = default;
    /// From text with dots. Throws if a name is empty.
    static LayerPath parse(std::string_view text);
    /// A path of one position or name.
    static LayerPath root(std::integral auto position) { return LayerPath().child(position); }
    static LayerPath root(std::string_view name) { return LayerPath().child(name); }

    /// This path with one more name or position.
    [[nodiscard]] LayerPath child(std::string_view name) const;
    [[nodiscard]] LayerPath child(std::integral auto position) const { return child(std::to_string(position)); }
    /// This path without its last name.
    [[nodiscard]] LayerPath parent() const;

    /// The first name, if that is a position: 2 for `2.forward`.
    [[nodiscard]] std::optional<std::size_t> position() const;
    /// The names, outermost first.
    [[nodiscard]] std::vector<std::string> names() const;
    /// Whether this is the whole model's path.
    [[nodiscard]] bool empty() const { return text_.empty(); }
    /// By whole names: `10.bias` does not start with `1`.
    [[nodiscard]] bool starts_with(const LayerPath& prefix) const;
    /// The names, joined by dots.
    [[nodiscard]] const std::string& to_string() const { return text_; }

    friend bool operator==(const LayerPath&, const LayerPath&) = default;
    /// Name by name, with parents first, and positions by value before other names.
    friend std::strong_ordering operator<=>(const LayerPath& a, const LayerPath& b);

private:
    std::string text_;
};

/// Prints the names, joined by dots.
std::ostream& operator<<(std::ostream& out, const LayerPath& path);

}  // namespace spool::nn

template <>
struct std::hash<spool::nn::LayerPath> {
    std::size_t operator()(const spool::nn::LayerPath& path) const noexcept {
        return std::hash<std::string>()(path.to_string());
    }
};
