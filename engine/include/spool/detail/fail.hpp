// Builds messages from printable pieces, away from the hot path.
#pragma once

#include <initializer_list>
#include <ostream>
#include <spool/error.hpp>
#include <string>

namespace spool::detail {

/// A reference to anything printable. Erasing its type keeps string streams out of every caller.
struct Piece {
    template <class T>
    explicit Piece(const T& printable)
        : value(&printable), print([](std::ostream& out, const void* p) { out << *static_cast<const T*>(p); }) {}

    const void* value;
    void (*print)(std::ostream&, const void*);
};

std::string join(std::initializer_list<Piece> pieces);

template <class... Pieces>
std::string text(const Pieces&... pieces) {
    return join({Piece(pieces)...});
}

template <class Kind = Error, class... Pieces>
[[noreturn, gnu::cold, gnu::noinline]] void fail(const Pieces&... pieces) {
    throw Kind(text(pieces...));
}

}  // namespace spool::detail
