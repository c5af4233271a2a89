// Watching ops as they run on this thread. The profiler and anomaly detection are observers.
//
//     struct Logger : Observer {
//         void on_end(const OpEvent& op) override { std::cout << op.name << ' ' << op.outputs[0].shape() << '\n'; }
//     };
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <spool/detail/marks.hpp>
#include <spool/tensor.hpp>
#include <string>
#include <string_view>
#include <type_traits>
#include <variant>
#include <vector>

namespace spool {

/// An op's name. It outlives any graph: a literal is kept as it is, and other text is stored once for good.
class OpName {
public:
    template <std::size_t size>
    consteval OpName(const char (&literal)[size]) : text_(literal) {}
    OpName(const std::string& text);

    operator std::string_view() const { return text_; }
    /// Prints the name.
    friend std::ostream& operator<<(std::ostream& out, OpName name);

private:
    std::string_view text_;
};

/// An argument of an op that is not a tensor. An absent optional is `monostate`; an enum other than `DType` is its
/// number.
struct OpAttribute {
    std::string_view name;  ///< As in the op's signature.
    /// What the caller passed.
    std::variant<std::monostate, bool, std::int64_t, double, DType, Shape, std::string> value;
};

struct OpEvent;

namespace detail {

class Watcher;

struct Definition;

/// What only Spool's own observers read.
struct EventDetails {
    const Definition* definition = nullptr;
    /// What a primitive needs beyond inputs and attributes to run again, such as a user's function.
    std::shared_ptr<const void> state;
    /// For an op whose kernel is a vector formula, which one: a `FormulaUse`.
    std::shared_ptr<const void> formula{};
    /// For a derivative, the number of its node, which is never 0.
    std::uint64_t node = 0;
    bool built_in = false;
    bool overwrites = false;  ///< Whether the op gets its first input to write to in place.
    bool stands_in = false;   ///< Whether its inputs stand in for the samples of an empty batch.
};

}  // namespace detail

/// One call of an op, or of its derivative, as an `Observer` sees it.
struct OpEvent {
    std::string_view name;  ///< The op's name, such as "matmul".
    /// Whether this is the op's derivative. Its inputs and outputs are then gradients.
    bool backward = false;
    /// How many ops enclose this one: a composed op, or a derivative, calls others.
    int depth = 0;
    std::vector<OpAttribute> attributes;  ///< The arguments that are not tensors.
    /// An absent one is undefined. One that the op writes to in place, as `set_slice` does, shows the result at the
    /// end.
    std::vector<Tensor> inputs;
    std::vector<Tensor> outputs;                     ///< Empty until the op ends.
    std::chrono::steady_clock::time_point start;     ///< When the op began.
    std::chrono::steady_clock::duration duration{};  ///< Zero until the op ends.
    /// Whether this is the op's forward rule. Its inputs and outputs are then tangents.
    bool tangent = false;
    detail::EventDetails details{};
};

/// Watches the thread that made it, for as long as it lives. Ops that its callbacks run are not observed.
class Observer {
public:
    Observer();
    Observer(const Observer&) = delete;
    Observer& operator=(const Observer&) = delete;
    virtual ~Observer();

    /// Called before an op computes anything.
    virtual void on_begin(const OpEvent& /*op*/) {}
    /// Not called for an op that threw. It may throw, and the op then does.
    virtual void on_end(const OpEvent& /*op*/) {}

private:
    friend class detail::Watcher;
    detail::Watcher* watcher_ = nullptr;  // This object again, if it is one.
};

namespace detail {

extern constinit thread_local bool observed;

/// The number of this thread's next node.
extern constinit thread_local std::uint64_t next_number;

template <class T>
struct NamedArgument {
    std::string_view name;
    const T& value;
};

template <class T>
decltype(OpAttribute::value) attribute_value(const T& value) {
    if constexpr (requires { value.has_value(); }) {
        return value ? attribute_value(*value) : std::monostate{};
    } else if constexpr (std::is_same_v<T, Scalar>) {
        if (is_floating(value.dtype())) return value.template as<double>();
        return value.template as<std::int64_t>();
    } else if constexpr (Integer<T> || (std::is_enum_v<T> && !std::is_same_v<T, DType>)) {
        return static_cast<std::int64_t>(value);
    } else if constexpr (std::is_convertible_v<T, std::string_view>) {
        return std::string(value);
    } else {
        return value;
    }
}

/// As an argument of an `OpScope`, marks it as a derivative of `node`.
struct DerivativeOf {
    const Node& node;
    bool tangent = false;
};

/// Marks one of Spool's own ops.
struct BuiltIn {
    const Definition* definition = nullptr;
};

struct ScopeAccess;

void describe(OpEvent& event, DerivativeOf derivative);
void describe(OpEvent& event, BuiltIn mark);

void describe(OpEvent& event, const Tensor& input);
void describe(OpEvent& event, std::span<const Tensor> inputs);
void add_attribute(OpEvent& event, std::string_view name, decltype(OpAttribute::value)&& value);
template <class T>
void describe(OpEvent& event, const NamedArgument<T>& argument) {
    add_attribute(event, argument.name, attribute_value(argument.value));
}

/// Whether an argument of a scope may hold a value that some thread traces.
template <class T>
bool may_be_marked(const T& argument) {
    if constexpr (std::is_same_v<T, Tensor>) return argument.defined() && TensorAccess::array(argument).mark;
    return !std::is_same_v<T, BuiltIn> && !requires { argument.name; };
}

}  // namespace detail

/// Names an argument for an `OpScope`. It is only read when something observes.
template <class T>
detail::NamedArgument<T> attribute(std::string_view name, const T& value) {
    return {name, value};
}

/// Shows an op to observers, from here until its result. `record` opens one by itself, and joins an open one of
/// the same name. So a custom op needs its own only to report attributes and time.
///
///     OpScope scope("shift", x, attribute("by", by));
///     return scope.result(x + by);
class OpScope {
public:
    template <class... Arguments>
    explicit OpScope(OpName name, const Arguments&... arguments) : name_(name) {
        if (detail::observed | detail::is_any_thread_tracing()) [[unlikely]] {
            open(arguments...);
        }
    }
    OpScope(const OpScope&) = delete;
    OpScope& operator=(const OpScope&) = delete;
    ~OpScope() {
        if (event_) [[unlikely]] {
            close();
        }
    }

    /// The name that the scope was opened with.
    [[nodiscard]] OpName name() const { return name_; }

    /// Ends the op. An output that is one of its inputs, unchanged, becomes a result of its own here.
    Tensor result(Tensor output) {
        if (event_ || output.requires_grad()) finish({&output, 1});
        return output;
    }
    /// The same for several outputs.
    std::vector<Tensor> results(std::vector<Tensor> outputs) {
        finish(outputs);
        return outputs;
    }

protected:
    /// Null unless something observes. It is owned: a plain pointer keeps the event's destructor out of every op.
    OpEvent* event_ = nullptr;

private:
    friend struct detail::ScopeAccess;

    struct Argument {
        const void* value;
        void (*describe)(OpEvent& event, const void* value);
    };

    template <class T>
    static void describe_as(OpEvent& event, const void* value) {
        using detail::describe;
        describe(event, *static_cast<const T*>(value));
    }
    template <class... Arguments>
    [[gnu::cold, gnu::noinline]] void open(const Arguments&... arguments) {
        if (detail::observed || (detail::may_be_marked(arguments) || ...))
            begin({Argument{&arguments, describe_as<Arguments>}...});
    }
    void begin(std::initializer_list<Argument> arguments);
    void finish(std::span<Tensor> outputs);
    [[gnu::cold, gnu::noinline]] void close() noexcept;

    OpName name_;
    std::uint64_t first_node_ = detail::next_number;
    OpScope* outer_ = nullptr;
};

}  // namespace spool
