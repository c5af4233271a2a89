#include <spool/detail/norms.hpp>
#include <spool/io/safetensors.hpp>
#include <spool/nn/audit.hpp>
#include <spool/optim/statistics.hpp>
#include <spool/training/fit.hpp>
#include <spool/training/progress.hpp>

#include "common.hpp"

namespace spool::training {
namespace {

using namespace detail;

/// The open epoch so far.
struct Tally {
    double loss_sum = 0;
    double samples = 0;
    double lr = 0;
    std::int64_t skipped_steps = 0;
};

struct SeenBatch {
    Batch batch;
    double weight;
    Generator generator;  ///< As it was before the batch's loss.
};

std::string describe(const Epoch& epoch) {
    std::ostringstream line;
    line << std::setprecision(4) << std::showpoint << "  loss " << epoch.loss;
    if (epoch.validation_loss) line << "  validation loss " << *epoch.validation_loss;
    for (const auto& [name, value] : epoch.metrics) line << "  " << name << ' ' << value;
    line << std::noshowpoint << std::setprecision(2) << "  lr " << epoch.lr;
    if (epoch.skipped_steps > 0) line << "  skipped steps " << epoch.skipped_steps;
    return line.str();
}

/// Whether a buffer that was finite no longer is. One that nothing wrote, such as a mask, is not read.
bool has_overflowed(const NamedTensors& before, const ParameterRegistry& buffers) {
    const auto is_finite = [](const Tensor& x) { return !is_floating(x.dtype()) || std::isfinite(norm_of(x)); };
    return std::ranges::any_of(buffers, [&](const NamedParameter& buffer) {
        const Tensor& old = before.at(buffer.name);
        return raw<void>(buffer.parameter) != raw<void>(old) && !is_finite(buffer.parameter) && is_finite(old);
    });
}

/// An optimizer may hold more than the model, such as a loss's temperature. One that is out of date holds a parameter
/// that nobody else does, or one in place of the model's.
void refuse_dropped_parameters(const nn::Module& model, const optim::Optimizer& optimizer) {
    const ParameterRegistry own = model.parameters();
    const ParameterRegistry& trained = optimizer.parameters();
    for (const auto& [name, parameter] : trained) {
        if (own.contains(parameter)) continue;
        const bool was_replaced = own.contains(name) && own.at(name).trainable() && !trained.contains(own.at(name));
        if (!was_replaced && !ParameterAccess::slot(parameter).claim.expired()) continue;
        fail("fit: the optimizer holds a parameter \"", name, "\" that this ", model.kind(),
             " does not have; is it the optimizer of another model, or from before a change to the layers?");
    }
}

/// A metric or, without a name, the validation loss or else the training loss.
double watched(const Epoch& epoch, const std::string& metric) {
    return metric.empty() ? epoch.validation_loss.value_or(epoch.loss) : epoch.metrics.at(metric);
}

/// Whether the latest epoch is the best so far.
bool has_improved(const History& history, const EarlyStoppingOptions& options) {
    constexpr double worst = std::numeric_limits<double>::infinity();
    const auto cost = [&](const Epoch& epoch) {
        if (!options.metric.empty() && !epoch.metrics.contains(options.metric)) return worst;
        return (options.maximize.value_or(false) ? -1 : 1) * watched(epoch, options.metric);
    };
    const double best = history.best_epoch ? cost(history.epochs[*history.best_epoch]) : worst;
    return cost(history.epochs.back()) < best - options.min_delta;
}

class Run {
public:
    Run(nn::Module& model, optim::Optimizer& optimizer, DataLoader& loader, const BatchFunction& loss,
        const FitOptions& options)
        : model_(model), optimizer_(optimizer), loader_(loader), loss_(loss), options_(options) {}

    History run() {
        if (options_.audit) refuse_dropped_parameters(model_, optimizer_);
        start();
        if (options_.resume && summary_) summary_->purge_from(resumed_at_ + 1);

        if (loader_.size() == 0) fail("fit: the loader has no batches");
        progress_.emplace(is_leader() ? options_.progress : nullptr, options_.epochs * loader_.size(), resumed_at_);
        if (resumed_at_ > 0)
            progress_->print(text("resumed ", options_.checkpoint.string(), " after ", resumed_at_, " batches"));
        for (const std::string& change : history_.changed_options) progress_->print("  " + change);
        history_.ending = Ending::finished;
        while (epoch() < options_.epochs && !has_stalled()) {
            if (train_epoch()) continue;
            history_.ending = Ending::interrupted;
            save();
            progress_->print("stopped on request" +
                             (options_.checkpoint.empty() ? "" : "; saved " + options_.checkpoint.string()));
            return history_;
        }
        if (epoch() < options_.epochs) {
            history_.ending = Ending::stopped_early;
            progress_->print(text("stopped early",
                                  history_.best_epoch ? text("; epoch ", *history_.best_epoch + 1, " was best") : ""));
        }
        if (options_.early_stopping && options_.early_stopping->restore_best && !best_state_.empty())
            model_.load_state(best_state_);
        return history_;
    }

private:
    [[nodiscard]] std::int64_t epoch() const { return std::ssize(history_.epochs); }
    [[nodiscard]] std::int64_t batches_done() const { return epoch() * loader_.size() + loader_.position(); }
    [[nodiscard]] bool is_leader() const { return !replicas_ || replicas_->rank() == 0; }

    [[nodiscard]] bool has_stalled() const {
        const std::size_t stalled = history_.epochs.size() - (history_.best_epoch ? *history_.best_epoch + 1 : 0);
        return options_.early_stopping && std::cmp_greater_equal(stalled, options_.early_stopping->patience);
    }

    std::vector<double> summed_over_ranks(const std::vector<double>& values) {
        return replicas_ ? replicas_->sum(tensor(values)).to_vector<double>() : values;
    }

    bool is_stop_requested() { return options_.stop && summed_over_ranks({*options_.stop ? 1.0 : 0.0})[0] > 0; }

    RunState parts(NamedTensors* extra) {
        return {
            &model_,   &optimizer_, options_.clipper,          &accumulator_,          &loader_, &default_generator(),
            &history_, extra,       &history_.changed_options, options_.moving_average};
    }

    void start() {
        optimizer_.zero_grad();
        const bool has_file = options_.resume && is_leader() && std::filesystem::exists(options_.checkpoint);
        if (summed_over_ranks({has_file ? 1.0 : 0.0})[0] == 0) {
            loader_.drop_open_epoch();
            if (replicas_) replicas_->start(parts(nullptr));
            return;
        }
        NamedTensors extra;
        replicas_ ? replicas_->load_checkpoint(options_.checkpoint, parts(&extra))
                  : load_checkpoint(options_.checkpoint, parts(&extra));
        const StateReader reader("fit", extra);
        tally_ = {reader.real("loss_sum"), reader.real("samples"), reader.real("lr"), reader.count("skipped_steps")};
        best_state_ = extra.under("best");
        buffers_at_step_ = extra.under("buffers");
        resumed_at_ = batches_done();
        if (!options_.extra) return;
        if (!options_.extra->empty() && extra.under("user").empty())
            fail<FileError>(options_.checkpoint.string(), ": the checkpoint holds no extra state");
        *options_.extra = extra.under("user");
    }

    void save() {
        if (options_.checkpoint.empty()) return;
        NamedTensors extra{{"loss_sum", scalar(tally_.loss_sum)},
                           {"samples", scalar(tally_.samples)},
                           {"lr", scalar(tally_.lr)},
                           {"skipped_steps", scalar(tally_.skipped_steps)}};
        extra.add("best", best_state_);
        extra.add("buffers", buffers_at_step_);
        if (options_.extra) extra.add("user", *options_.extra);

        replicas_ ? replicas_->save_checkpoint(options_.checkpoint, parts(&extra))
                  : save_checkpoint(options_.checkpoint, parts(&extra));
    }

    /// False on a stop request.
    bool train_epoch() {
        const std::string label = text("epoch ", epoch() + 1, "/", options_.epochs);
        bool is_save_due = false;
        for (const Batch& batch : loader_) {
            const double weight = batch_weight("fit", options_.count, loader_, batch);
            const double loss = learn_from(batch, weight);
            const bool is_last = loader_.position() == loader_.size();
            const bool ends_window = is_last || loader_.position() % options_.accumulate == 0;
            const bool stepped = ends_window && step(label, weight);
            progress_->update(batches_done(), label, tally_.loss_sum / tally_.samples, tally_.lr);
            if (weight > 0 && summary_) summary_->add_scalar("batch/loss", loss, batches_done());
            if (options_.on_batch) options_.on_batch({epoch(), loader_.position() - 1, loss, stepped});

            is_save_due |= options_.checkpoint_every > 0 && batches_done() % options_.checkpoint_every == 0;
            // A checkpoint holds a window's gradients, but not the batches that a closure would need again.
            if (is_last || (optimizer_.needs_closure() && !ends_window)) continue;
            if (is_stop_requested()) return false;
            if (std::exchange(is_save_due, false)) save();
        }
        end_epoch(label);
        return epoch() == options_.epochs || !is_stop_requested();
    }

    /// Leaves the batch's gradients in the cells or the accumulator, and returns its loss over all ranks.
    double learn_from(const Batch& batch, double weight) {
        const NamedTensors before = values_of(buffers_);
        if (buffers_at_step_.empty()) buffers_at_step_ = before;
        double loss = 0;
        if (weight > 0) {
            if (optimizer_.needs_closure()) window_.push_back({batch, weight, default_generator()});
            const Tensor value = forward(batch);
            loss = value.item();
            value.backward();
            // A resumed run may have an open window, though it accumulates no longer.
            if (options_.accumulate > 1 || accumulator_.count() > 0) accumulator_.add(weight);
        }
        const auto totals = summed_over_ranks({loss * weight, weight});
        has_finite_losses_ &= std::isfinite(totals[0]);
        if (std::isfinite(totals[0])) {
            tally_.loss_sum += totals[0];
            tally_.samples += totals[1];
        }
        if (!std::isfinite(totals[0]) || has_overflowed(before, buffers_)) put_back(before, buffers_);
        if (replicas_) replicas_->share_buffers(model_);
        return replicas_ && totals[1] > 0 ? totals[0] / totals[1] : loss;
    }

    Tensor forward(const Batch& batch) {
        if (!std::exchange(must_audit_, false)) return loss_(batch);
        Tensor value;
        const nn::AuditReport report = nn::audit_step(model_, [&] { return value = loss_(batch); });
        if (!report.unlisted.empty()) {
            fail("fit: the loss used something that ", model_.kind(),
                 " does not list, and that would be neither trained nor saved\n", nn::AuditReport{report.unlisted, {}},
                 "List it, or pass .audit = false if it is no part of the model.");
        }
        for (const std::string& name : report.unused)
            progress_->print("no gradient reaches " + name + " in the first batch");
        return value;
    }

    bool step(const std::string& label, double last_weight) {
        const ParameterRegistry& parameters = optimizer_.parameters();
        const NamedTensors buffers_before = std::exchange(buffers_at_step_, {});
        const std::vector<SeenBatch> window = std::exchange(window_, {});
        const double weight = accumulator_.count() > 0 ? accumulator_.weight() : last_weight;
        if (options_.count && summed_over_ranks({weight})[0] == 0) return false;
        if (accumulator_.count() > 0) accumulator_.flush();
        if (replicas_) replicas_->average_gradients(parameters, weight);
        if (std::exchange(is_first_step_, false) && options_.audit &&
            std::ranges::none_of(parameters, [](const NamedParameter& named) { return named.parameter.has_grad(); })) {
            fail("fit: no parameter of the optimizer gets a gradient; is it the optimizer of another model?");
        }
        const double norm =
            options_.clipper ? options_.clipper->clip(parameters).original_norm : optim::gradient_norm(parameters);
        const bool had_finite_losses = std::exchange(has_finite_losses_, true);
        const bool finite = std::isfinite(norm) && (had_finite_losses || !optimizer_.needs_closure());
        tally_.lr = optimizer_.lr();
        if (summary_) summary_->add_scalar("batch/lr", tally_.lr, batches_done());
        if (summary_) summary_->add_scalar("batch/gradient_norm", norm, batches_done());
        if (!finite) {
            put_back(buffers_before, buffers_);
        } else if (optimizer_.needs_closure()) {
            step_with_closure(window, buffers_before);
        } else {
            optimizer_.step();
        }
        if (finite && options_.moving_average) options_.moving_average->update();
        if (!finite && ++tally_.skipped_steps <= 3) {
            progress_->print(
                text(label, ", batch ", loader_.position(), ": skipped a step whose gradient is not finite"));
        }
        optimizer_.zero_grad();
        return finite;
    }

    /// Minimizes the weighted mean loss of the batches, over all ranks. Each evaluation starts from `buffers_before`
    /// and draws the same numbers, so all are of one function. The buffers and the generator end as they are now.
    void step_with_closure(std::span<const SeenBatch> window, const NamedTensors& buffers_before) {
        double weight = 0;
        for (const SeenBatch& seen : window) weight += seen.weight;
        const auto mean_loss = [&] {
            put_back(buffers_before, buffers_);
            double total = 0;
            for (const SeenBatch& seen : window) {
                const Replace<Generator> same_draws(default_generator(), seen.generator);
                const Tensor value = loss_(seen.batch);
                value.backward({.seed = full_like(value, seen.weight / weight)});
                total += value.item() * seen.weight;
            }
            if (replicas_) replicas_->average_gradients(optimizer_.parameters(), weight);
            const std::vector<double> totals = summed_over_ranks({total, weight});
            return scalar(totals[0] / totals[1]);
        };
        const NamedTensors buffers_now = values_of(buffers_);
        try {
            optimizer_.step(mean_loss);
        } catch (...) {
            put_back(buffers_now, buffers_);
            throw;
        }
        put_back(buffers_now, buffers_);
    }

    void end_epoch(const std::string& label) {
        const Tally tally = std::exchange(tally_, {});
        Epoch record{.loss = tally.loss_sum / tally.samples, .lr = tally.lr, .skipped_steps = tally.skipped_steps};
        if (options_.validation && is_leader()) {
            Evaluation result =
                evaluate(model_, *options_.validation, loss_, {options_.metrics, options_.predict, options_.count});
            record.validation_loss = result.loss;
            record.metrics = std::move(result.metrics);
        }
        history_.epochs.push_back(record);
        if (replicas_) {
            History leaders;
            leaders.load_state(io::from_safetensors(replicas_->broadcast(io::to_safetensors(history_.state()), 0)));
            history_.epochs = leaders.epochs;
        }
        optimizer_.report(watched(history_.epochs.back(), options_.plateau_metric));
        if (options_.early_stopping && has_improved(history_, *options_.early_stopping)) {
            history_.best_epoch = history_.epochs.size() - 1;
            if (options_.early_stopping->restore_best) best_state_ = model_.state();
        }
        progress_->print(label + describe(record));

        if (options_.on_epoch) options_.on_epoch(history_);
        if (!model_.is_training()) modes_.restore();  // The callback has evaluated the model.
        save();
        if (summary_) summarize(history_.epochs.back());  // Only now can no resumed run repeat this epoch.
    }

    void summarize(const Epoch& record) {
        summary_->add_scalar("epoch/loss", record.loss, epoch());
        if (record.validation_loss) summary_->add_scalar("epoch/validation_loss", *record.validation_loss, epoch());
        for (const auto& [name, value] : record.metrics) summary_->add_scalar("metrics/" + name, value, epoch());
        if (!options_.histograms) return;
        for (const auto& [name, parameter] : model_.parameters().trainable())
            summary_->add_histogram("parameters/" + name, parameter, epoch());
    }

    nn::Module& model_;
    optim::Optimizer& optimizer_;
    DataLoader& loader_;
    const BatchFunction& loss_;
    const FitOptions& options_;
    Replicas* replicas_ = options_.replicas;
    nn::ScopedMode modes_{model_};
    ParameterRegistry buffers_ = model_.buffers();
    NamedTensors buffers_at_step_;  // As the last step left them, once a batch has come since.
    optim::GradientAccumulator accumulator_{optimizer_.parameters(), {.steps = options_.accumulate}};
    NamedTensors best_state_;  // For early stopping.
    SummaryWriter* summary_ = is_leader() ? options_.summary : nullptr;
    std::vector<SeenBatch> window_;  // For an optimizer that needs a closure.
    std::optional<ProgressBar> progress_;
    History history_;
    Tally tally_;
    std::int64_t resumed_at_ = 0;
    bool must_audit_ = options_.audit;
    bool is_first_step_ = true;
    bool has_finite_losses_ = true;  // Since the last step. A line search cannot start from any other.
};

void check_options(const FitOptions& options, const optim::Optimizer& optimizer) {
    require_not_negative("fit", "epochs", options.epochs);
    require_positive("fit", "accumulate", options.accumulate);
    require_not_negative("fit", "checkpoint_every", options.checkpoint_every);
    if (!options.metrics.empty() && !options.validation) fail("fit: metrics need a validation loader");
    if (options.clipper && optimizer.needs_closure())
        fail("fit: ", optimizer.options().kind, " needs the true gradient of its loss, so it takes no clipper");
    if (options.plateau_metric.empty() && optimizer.schedule().maximizes())
        fail("fit: the plateau schedule maximizes, so it needs a plateau_metric in place of the loss");
    const auto is_unknown = [&](const std::string& metric) {
        return !metric.empty() && std::ranges::count(options.metrics, metric, &Metric::name) == 0;
    };
    if (is_unknown(options.plateau_metric))
        fail("fit: the plateau_metric \"", options.plateau_metric, "\" is not among the metrics");
    if (const auto& stopping = options.early_stopping) {
        require_positive("fit", "patience", stopping->patience);
        require_not_negative("fit", "min_delta", stopping->min_delta);
        const std::string watches = "fit: early stopping watches \"" + stopping->metric + '"';
        if (is_unknown(stopping->metric)) fail(watches, ", which is not among the metrics");
        if (!stopping->metric.empty() && !stopping->maximize.has_value())
            fail(watches, "; set maximize to say whether higher is better");
    }
    if (options.checkpoint.empty()) {
        if (options.resume || options.checkpoint_every > 0)
            fail("fit: resume and checkpoint_every need a checkpoint's path");
        return;
    }
    const auto folder = options.checkpoint.parent_path();
    const bool writes = !options.replicas || options.replicas->rank() == 0;
    if (writes && !folder.empty() && !std::filesystem::is_directory(folder)) {
        fail<FileError>(options.checkpoint.string(), ": cannot write: there is no folder ", folder.string());
    }
    if (writes && std::filesystem::is_directory(options.checkpoint))
        fail<FileError>(options.checkpoint.string(), ": cannot write: it is a folder");
}

}  // namespace

History fit(nn::Module& model, optim::Optimizer& optimizer, DataLoader& loader, const BatchFunction& loss,
            const FitOptions& options) {
    if (!loss) fail("fit: the loss is an empty function");
    check_options(options, optimizer);
    const nn::ScopedMode callers_modes(model);
    if (!model.is_training()) model.train();
    const GradMode recording(true);
    return Run(model, optimizer, loader, loss, options).run();
}

}  // namespace spool::training
