#include <locale>
#include <spool/detail/fail.hpp>
#include <spool/dtype.hpp>
#include <spool/shape.hpp>
#include <sstream>

namespace spool {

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
