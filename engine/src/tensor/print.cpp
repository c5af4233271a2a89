#include <iomanip>
#include <locale>
#include <spool/detail/fail.hpp>
#include <spool/dtype.hpp>
#include <spool/graph.hpp>
#include <spool/shape.hpp>
#include <spool/tensor.hpp>
#include <sstream>
#include <string>

namespace spool {
namespace {

constexpr std::int64_t most_in_full = 1000;
constexpr std::int64_t edge_items = 3;
constexpr std::size_t line_width = 80;
constexpr std::string_view opening = "tensor(";

class Printer {
public:
    Printer(const Tensor& x, std::streamsize precision) : x_(x), precision_(static_cast<int>(precision)) {}

    /// The first pass finds the width of a column, and the second pads to it.
    std::string values() {
        if (x_.empty()) return "[]";
        for (int pass = 0; pass < 2; ++pass) {
            out_.clear();
            printed_ = 0;
            print_from(0);
        }
        return out_;
    }

private:
    [[nodiscard]] std::string element() const {
        if (x_.dtype() == DType::boolean) return x_.at<bool>(position_) ? "true" : "false";
        if (!is_floating(detail::wider(x_.dtype()))) return std::to_string(x_.at<std::int64_t>(position_));
        return detail::text(std::setprecision(precision_), x_.at(position_));
    }

    void print_element(const std::string& text) {
        if (x_.dim() > 1) width_ = std::max(width_, text.size());
        out_.append(std::max(width_, text.size()) - text.size(), ' ').append(text);
        ++printed_;
    }

    void print_from(std::int64_t dim) {
        if (dim == x_.dim()) return print_element(element());
        const std::int64_t size = x_.shape()[dim];
        const bool abbreviated = x_.numel() > most_in_full && size > 2 * edge_items;
        const std::string indent(opening.size() + static_cast<std::size_t>(dim) + 1, ' ');
        const std::string separator = dim + 1 == x_.dim() ? ", " : ",\n" + indent;
        out_ += '[';
        for (std::int64_t i = 0; i < size; ++i) {
            if (i > 0) out_ += separator;
            std::size_t start = out_.size();
            if (printed_ >= most_in_full) {  // Many short dimensions.
                out_ += "...";
                break;
            }
            if (abbreviated && i == edge_items) {
                out_ += "..." + separator;
                start = out_.size();
                i = size - edge_items;
            }
            position_[dim] = i;
            print_from(dim + 1);
            if (i > 0 && dim + 1 == x_.dim() && is_line_full()) out_.replace(start - 1, 1, "\n" + indent);
        }
        out_ += ']';
    }

    /// Whether the last line has no room left for a comma.
    [[nodiscard]] bool is_line_full() const {
        const std::size_t newline = out_.rfind('\n');
        return (newline == std::string::npos ? opening.size() + out_.size() : out_.size() - newline - 1) >= line_width;
    }

    const Tensor& x_;
    int precision_;
    Position position_ = Position::filled(x_.dim(), 0);
    std::string out_;
    std::size_t width_ = 0;
    std::int64_t printed_ = 0;
};

}  // namespace

std::ostream& operator<<(std::ostream& out, const Tensor& tensor) {
    if (!tensor.defined()) return out << "tensor(undefined)";
    out << opening << Printer(tensor, out.precision()).values() << ", shape=" << tensor.shape() << ", "
        << tensor.dtype();
    if (!tensor.is_leaf()) {
        out << ", grad_fn=" << tensor.grad_fn().name();
    } else if (tensor.requires_grad()) {
        out << ", requires_grad";
    }
    return out << (tensor.has_grad() ? ", has_grad)" : ")");
}

std::string detail::join(std::initializer_list<Piece> pieces) {
    std::ostringstream out;
    out.imbue(std::locale::classic());
    for (const Piece& piece : pieces) piece.print(out, piece.value);
    return out.str();
}

std::ostream& operator<<(std::ostream& out, DType dtype) { return out << detail::traits_of(dtype).name; }

std::ostream& operator<<(std::ostream& out, const Shape& shape) {
    std::string text = "[";
    for (const std::int64_t size : shape) text += (text.size() > 1 ? ", " : "") + std::to_string(size);
    return out << text + "]";
}

}  // namespace spool
