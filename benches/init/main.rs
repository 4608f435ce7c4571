//! Writes the end mark to the console, then sleeps until its VM is stopped.

#![no_std]
#![no_main]

core::arch::global_asm!(
    ".globl _start",
    "_start:",
    // write(1, &MARK, 1). The mark is ASCII's ACK, which no kernel prints.
    "push 0x06",
    "mov eax, 1",
    "mov edi, 1",
    "mov rsi, rsp",
    "mov edx, 1",
    "syscall",
    // loop { pause() }
    "2: mov eax, 34",
    "syscall",
    "jmp 2b",
);

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}
