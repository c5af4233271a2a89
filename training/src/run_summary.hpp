// What `fit` writes for TensorBoard.
#pragma once

#include <spool/nn/module.hpp>
#include <spool/training/history.hpp>
#include <spool/training/summary_writer.hpp>

namespace spool::detail {

/// Without a writer it does nothing.
class RunSummary {
public:
    RunSummary(training::SummaryWriter* writer, bool histograms) : writer_(writer), histograms_(histograms) {}

    void resume_after(std::int64_t batches) const {
        if (writer_) writer_->purge_from(batches + 1);
    }

    void add_batch(double loss, std::int64_t batches) const { add("batch/loss", loss, batches); }

    void add_step(double lr, double gradient_norm, std::int64_t batches) const {
        add("batch/lr", lr, batches);
        add("batch/gradient_norm", gradient_norm, batches);
    }

    void add_epoch(const training::History& history, const nn::Module& model) const {
        const training::Epoch& epoch = history.epochs.back();
        const std::int64_t number = std::ssize(history.epochs);
        add("epoch/loss", epoch.loss, number);
        if (epoch.validation_loss) add("epoch/validation_loss", *epoch.validation_loss, number);
        for (const auto& [name, value] : epoch.metrics) add("metrics/" + name, value, number);
        if (!writer_ || !histograms_) return;
        for (const auto& [name, parameter] : model.parameters().trainable())
            writer_->add_histogram("parameters/" + name, parameter, number);
    }

private:
    void add(std::string_view tag, double value, std::int64_t step) const {
        if (writer_) writer_->add_scalar(tag, value, step);
    }

    training::SummaryWriter* writer_;
    bool histograms_;
};

}  // namespace spool::detail
