#include <array>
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

std::ostream& operator<<(std::ostream& out, DType dtype) {
    constexpr std::array names{"boolean", "u8", "i64", "f32", "f64"};
    return out << names.at(static_cast<std::size_t>(dtype));
}

std::ostream& operator<<(std::ostream& out, const Shape& shape) {
    std::string text = "[";
    for (const std::int64_t size : shape) text += (text.size() > 1 ? ", " : "") + std::to_string(size);
    return out << text + "]";
}

}  // namespace spool
