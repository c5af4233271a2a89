// Tensors to and from files. ONNX has a header and a target of its own: <spool/onnx.hpp>.
#pragma once

#include <spool/io/csv.hpp>
#include <spool/io/files.hpp>
#include <spool/io/idx.hpp>
#include <spool/io/npy.hpp>
#include <spool/io/pretrained.hpp>
#include <spool/io/safetensors.hpp>
