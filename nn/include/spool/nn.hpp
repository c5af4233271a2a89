// The module tree and its layers. Names, layouts, first values and defaults are PyTorch's, so weights move both ways.
#pragma once

#include <spool/nn/activations.hpp>
#include <spool/nn/attention.hpp>
#include <spool/nn/audit.hpp>
#include <spool/nn/containers.hpp>
#include <spool/nn/convolution.hpp>
#include <spool/nn/copy.hpp>
#include <spool/nn/dense.hpp>
#include <spool/nn/embedding_bag.hpp>
#include <spool/nn/functional_call.hpp>
#include <spool/nn/init.hpp>
#include <spool/nn/layer_path.hpp>
#include <spool/nn/lora.hpp>
#include <spool/nn/module.hpp>
#include <spool/nn/normalization.hpp>
#include <spool/nn/pooling.hpp>
#include <spool/nn/recurrent.hpp>
