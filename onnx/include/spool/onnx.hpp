// ONNX both ways, in the target spool::onnx.
//
//     io::export_onnx("net.onnx", net, {randn({2, 784})});
//     io::OnnxModel model = io::import_onnx("net.onnx");
#pragma once

#include <spool/onnx/export.hpp>
#include <spool/onnx/graph.hpp>
#include <spool/onnx/import.hpp>
#include <spool/onnx/inspect.hpp>
