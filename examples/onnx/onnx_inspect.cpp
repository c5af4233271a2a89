// Prints what an ONNX file holds, and whether it is sound.
#include <iostream>
#include <spool/onnx.hpp>
#include <string_view>

int main(int argc, char** argv) {
    if (argc != 2 || std::string_view(argv[1]) == "--help") {
        std::cout << "usage: onnx_inspect MODEL.onnx\n";
        return argc == 2 ? 0 : 2;
    }
    const spool::io::OnnxValidation validation = spool::io::validate_onnx(argv[1]);
    if (validation.valid) std::cout << spool::io::inspect_onnx(argv[1]);
    std::cout << validation;
    return validation.valid ? 0 : 1;
}
