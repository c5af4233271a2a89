// The stub behind `make_room`: it calls `grow_tape`, changes no register, and sets the zero flag if that went well.
#include <spool/detail/fail.hpp>
#include <spool/detail/recorder.hpp>

void spool::detail::fail_to_grow() {
    grow_tape();
    fail<MemoryError>("Tape: the system refused the memory for more entries");
}

#if defined(__x86_64__)

extern "C" [[gnu::used, gnu::visibility("hidden")]] int spool_try_to_grow_tape() noexcept try {
    spool::detail::grow_tape();
    return 0;
} catch (...) {  // No exception can pass the stub.
    return 1;
}

// XSAVE keeps the vector registers of every width, in at most 2,688 bytes with a header of zeros. A processor without
// it has only those that FXSAVE keeps.
asm(R"(
    .pushsection .text
    .globl spool_grow_tape_keeping_registers
    .type spool_grow_tape_keeping_registers, @function
spool_grow_tape_keeping_registers:
    endbr64
    .irp register, rbp, rax, rbx, rcx, rdx, rsi, rdi, r8, r9, r10, r11, r12
    push %\register
    .endr
    mov %rsp, %rbp
    sub $2688, %rsp
    and $-64, %rsp
    .irp offset, 512, 520, 528, 536, 544, 552, 560, 568
    movq $0, \offset(%rsp)
    .endr
    mov $1, %eax
    cpuid
    mov %ecx, %ebx

    .macro spool_vector_state with_xsave, without
    mov $0xe7, %eax
    xor %edx, %edx
    bt $27, %ebx
    jc 1f
    \without (%rsp)
    jmp 2f
1:  \with_xsave (%rsp)
2:
    .endm

    spool_vector_state xsave, fxsave
    call spool_try_to_grow_tape
    mov %eax, %r12d
    spool_vector_state xrstor, fxrstor
    test %r12d, %r12d
    mov %rbp, %rsp
    .irp register, r12, r11, r10, r9, r8, rdi, rsi, rdx, rcx, rbx, rax, rbp
    pop %\register
    .endr
    ret
    .size spool_grow_tape_keeping_registers, . - spool_grow_tape_keeping_registers
    .popsection
)");

#endif
