// The run that the target `checkpoint` loads into, and that its seeds are saved from.
#pragma once

#include "../training/run.hpp"

namespace spool::testing {

struct CheckpointedRun : SmallRun {
    optim::GradientAccumulator accumulator{net.parameters(), {.steps = 2}};
    optim::MovingAverage average{net.parameters()};
    Generator generator{1};
    training::History history;
    NamedTensors extra;
    std::vector<std::string> changes;

    training::RunState state() {
        return {&net, &optimizer, &clipper, &accumulator, &loader, &generator, &history, &extra, &changes, &average};
    }

    void train(int batches) {
        for (const training::Batch& batch : loader) {
            loss(batch).backward();
            accumulator.add();
            if (accumulator.ready()) {
                accumulator.flush();
                clipper.clip(optimizer.parameters());
                optimizer.step();
                optimizer.zero_grad();
                average.update();
            }
            if (--batches == 0) return;
        }
    }
};

}  // namespace spool::testing
