// Limiting gradients before a step. A new clipper only decides: its base measures, applies and reports.
//
//     struct HalveLarge : optim::Clipper {
//         HalveLarge() : Clipper("HalveLarge") {}
//         void adjust(std::span<optim::ClipItem> items, double /*global_norm*/) override {
//             for (optim::ClipItem& item : items) item.factor = item.norm > 10 ? 0.5 : 1;
//         }
//     };
#pragma once

#include <cstdint>
#include <span>
#include <spool/named_tensors.hpp>
#include <spool/registry.hpp>
#include <string>
#include <vector>

namespace spool::optim {

/// What one call really did.
struct ClipStats {
    std::string kind;              ///< The clipper's name.
    bool was_clipped = false;      ///< Whether any gradient changed.
    double original_norm = 0;      ///< Over all gradients together.
    double clipped_norm = 0;       ///< The same afterwards.
    double factor = 1;             ///< The second norm over the first.
    std::int64_t num_clipped = 0;  ///< The gradients that changed.
    std::int64_t num_tensors = 0;  ///< The gradients that it saw.
    bool finite = true;            ///< If not, nothing was touched.
};

/// One finite gradient. A clipper sets `factor`, or `replacement`, or neither.
struct ClipItem {
    Tensor grad;           ///< As it is in the cell.
    Tensor parameter;      ///< Undefined for a list of gradients that came without values.
    double norm = 0;       ///< The Euclidean norm of `grad`.
    double factor = 1;     ///< Set this to scale the gradient.
    Tensor replacement{};  ///< Set this to use another gradient.
    Tensor ids{};          ///< If defined, `grad` has only these rows of the parameter. See `Clipper::takes_rows`.
};

/// The base of all clippers. A subclass overrides `adjust`.
class Clipper {
public:
    Clipper(const Clipper&) = default;
    Clipper(Clipper&&) noexcept = default;
    Clipper& operator=(const Clipper&) = default;
    Clipper& operator=(Clipper&&) noexcept = default;
    virtual ~Clipper() = default;

    /// Clips the gradients in their cells: all of them or, if it throws, none.
    ClipStats clip(const ParameterRegistry& parameters);
    ClipStats clip(std::initializer_list<Parameter> parameters) { return clip(ParameterRegistry(parameters)); }
    /// Returns clipped, detached copies. An undefined gradient stays so. `ClipRelative` needs the parameters' `values`.
    [[nodiscard]] std::vector<Tensor> clip(const std::vector<Tensor>& gradients,
                                           const std::vector<Tensor>& values = {});

    /// The name that messages and saved state use.
    [[nodiscard]] const std::string& kind() const { return last_.kind; }
    /// What the latest `clip` did.
    [[nodiscard]] const ClipStats& last_stats() const { return last_; }

    /// The kind and the limits. A subclass with state of its own extends this and `load_state`.
    [[nodiscard]] virtual NamedTensors state() const;
    /// Takes the limits from a saved `state()` of the same kind.
    virtual void load_state(const NamedTensors& state);

protected:
    explicit Clipper(std::string kind) : last_{.kind = std::move(kind)} {}

    /// Decides what becomes of each gradient. `global_norm` is over all of them together.
    virtual void adjust(std::span<ClipItem> items, double global_norm) = 0;
    /// Whether `adjust` can do with the rows of a sparse gradient, the rest being zeros that stay so. If not, it gets
    /// a dense tensor, at the cost of the whole table.
    [[nodiscard]] virtual bool takes_rows() const { return false; }

private:
    ClipStats decide(std::span<ClipItem> items);

    ClipStats last_;
};

/// Keeps each element within a range.
class ClipByValue : public Clipper {
public:
    ClipByValue(double min, double max);
    explicit ClipByValue(double limit) : ClipByValue(-limit, limit) {}

    /// The lower end of the range.
    [[nodiscard]] double min() const { return min_; }
    /// The upper end of the range.
    [[nodiscard]] double max() const { return max_; }
    /// Changes both ends.
    void set_range(double min, double max);

    [[nodiscard]] NamedTensors state() const override;
    void load_state(const NamedTensors& state) override;

private:
    void adjust(std::span<ClipItem> items, double global_norm) override;
    [[nodiscard]] bool takes_rows() const override { return min_ <= 0 && max_ >= 0; }

    double min_ = 0;
    double max_ = 0;
};

/// The base of the clippers that have one positive threshold.
class ThresholdClipper : public Clipper {
public:
    /// The limit in force.
    [[nodiscard]] double threshold() const { return threshold_; }
    /// Throws unless it is positive.
    void set_threshold(double threshold);

    [[nodiscard]] NamedTensors state() const override;
    void load_state(const NamedTensors& state) override;

protected:
    ThresholdClipper(std::string kind, double threshold) : Clipper(std::move(kind)) { set_threshold(threshold); }

private:
    double threshold_ = 0;
};

/// Scales each tensor whose own norm is above the threshold.
class ClipByNorm : public ThresholdClipper {
public:
    explicit ClipByNorm(double max_norm) : ThresholdClipper("ClipByNorm", max_norm) {}

private:
    void adjust(std::span<ClipItem> items, double global_norm) override;
    [[nodiscard]] bool takes_rows() const override { return true; }
};

/// Scales all tensors alike, so the direction stays.
class ClipByGlobalNorm : public ThresholdClipper {
public:
    explicit ClipByGlobalNorm(double max_norm) : ThresholdClipper("ClipByGlobalNorm", max_norm) {}

private:
    void adjust(std::span<ClipItem> items, double global_norm) override;
    [[nodiscard]] bool takes_rows() const override { return true; }
};

/// Keeps each gradient's norm within a multiple of its parameter's. That counts as at least 1e-3, so zeros can train.
class ClipRelative : public ThresholdClipper {
public:
    explicit ClipRelative(double max_ratio) : ThresholdClipper("ClipRelative", max_ratio) {}

private:
    void adjust(std::span<ClipItem> items, double global_norm) override;
    [[nodiscard]] bool takes_rows() const override { return true; }
};

/// Clips each tensor at the threshold, then moves that toward the largest norm by `rate`. A norm counts for at most
/// twice the threshold, so one spike cannot undo it.
class AdaptiveClipByNorm : public ThresholdClipper {
public:
    AdaptiveClipByNorm(double first_threshold, double rate);

    /// How far each call moves the threshold.
    [[nodiscard]] double rate() const { return rate_; }
    /// Changes the rate for later calls.
    void set_rate(double rate);

    [[nodiscard]] NamedTensors state() const override;
    void load_state(const NamedTensors& state) override;

private:
    void adjust(std::span<ClipItem> items, double global_norm) override;
    [[nodiscard]] bool takes_rows() const override { return true; }

    double rate_ = 0;
};

/// Limits the global norm to 0.5.
inline ClipByGlobalNorm conservative_clipper() { return ClipByGlobalNorm(0.5); }
/// Limits the global norm to 1.
inline ClipByGlobalNorm standard_clipper() { return ClipByGlobalNorm(1.0); }
/// Limits the global norm to 0.1.
inline ClipByGlobalNorm aggressive_clipper() { return ClipByGlobalNorm(0.1); }
/// Keeps each element within ±10.
inline ClipByValue extreme_prevention_clipper() { return ClipByValue(10); }

}  // namespace spool::optim
